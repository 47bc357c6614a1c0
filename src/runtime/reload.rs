//! Deciding whether the configuration now on disk may replace the one that runs.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use rowcall_change::Problem;

use super::{
    CheckWorkflows, Fault, Site, Survey,
    board::{Board, SourceState},
    load_sites,
};
use crate::{
    clock::now_micros,
    config::{Config, Loaded},
    dispatch::{Cluster, Reader, survey_topics},
};

/// What was read, so that further changes can be noticed, and the verdict on it.
pub async fn vet(
    path: &Path,
    check_workflows: CheckWorkflows,
    running: &Config,
    board: &Board,
) -> (Loaded, Result<Arc<Config>, Fault>) {
    let offline = load_sites(path, check_workflows);
    let verdict = match offline.config {
        Some(config) if offline.loaded.findings.is_empty() => {
            try_out(&config, &offline.sites, running, board).await.map(|()| config)
        }
        _ => Err(Fault::Refused(offline.loaded.findings.clone())),
    };
    (offline.loaded, verdict)
}

async fn try_out(config: &Config, sites: &[Site], running: &Config, board: &Board) -> Result<(), Fault> {
    if (&config.name, config.listen, &config.cache_dir) != (&running.name, running.listen, &running.cache_dir)
    {
        let cause = "`name`, `http.listen` and `cache_dir` cannot change while rowcall runs";
        return Err(Problem::new(cause, "change them back, or restart it").into());
    }
    let reader = Reader::new(&Cluster::of(config)?)?;
    let unchanged: BTreeSet<_> = running.sources.iter().map(|source| source.fingerprint.as_bytes()).collect();
    for site in sites.iter().filter(|site| !unchanged.contains(site.plan.source.fingerprint.as_bytes())) {
        // A source that is already stopped has nothing to lose, and must not hold up the others.
        let is_stopped = matches!(
            board.state(site.name()),
            SourceState::Retrying | SourceState::Refused | SourceState::Gap
        );
        match try_site(site, &reader).await {
            Err(Fault::Unavailable(_) | Fault::Gap { .. }) if is_stopped => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Fails if the source would not be admitted with these triggers.
pub async fn try_site(site: &Site, reader: &Reader) -> Result<(), Fault> {
    match Survey::glance(site, reader).await?.admit(site, now_micros()) {
        // Only a clock that is behind can cause this; the source will say so itself.
        Ok(()) | Err(Fault::Superseded) => {}
        Err(fault) => return Err(fault),
    }
    Ok(survey_topics(reader, &site.plan, true).await?.require_sound()?)
}
