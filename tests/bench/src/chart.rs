//! The chart of `docs/performance.md`, drawn from the results that lie in a directory.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{
    cases::P99,
    debezium::Delivery,
    race::ROWCALL,
    report::{Report, rounded},
    usage::{CPU, PEAK, RATE},
};

/// Case, figure and title.
const PANELS: [(&str, &str, &str); 4] = [
    ("backlog", RATE, "Changes a second (more is better)"),
    ("backlog", CPU, "CPU seconds for the backlog"),
    ("backlog", PEAK, "Peak memory, MiB"),
    ("latency", P99, "Commit to consumer, 99th percentile, ms"),
];

const PANEL_WIDTH: usize = 460;
const PANEL_HEIGHT: usize = 130;
const LABEL_WIDTH: usize = 200;
const LONGEST_BAR: f64 = 195.0;

/// Writes `performance.svg`, with the panels whose case has been run.
pub fn draw(directory: &Path) -> Result<()> {
    let mut panels = Vec::new();
    for (case, figure, title) in PANELS {
        if let Ok(json) = fs::read(directory.join(format!("{case}.json"))) {
            panels.push(panel(&serde_json::from_slice(&json)?, figure, title, panels.len()));
        }
    }
    if panels.is_empty() {
        return Ok(());
    }
    let (width, height) = (2 * PANEL_WIDTH, panels.len().div_ceil(2) * PANEL_HEIGHT);
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>rowcall beside Debezium</title>\n<rect width='{width}' height='{height}' fill='white'/>\n{}</svg>\n",
        panels.concat()
    );
    Ok(fs::write(directory.join("performance.svg"), svg)?)
}

fn panel(report: &Report, figure: &str, title: &str, place: usize) -> String {
    let labels = [ROWCALL].into_iter().chain(Delivery::BOTH.map(Delivery::label));
    let values: Vec<_> = labels.filter_map(|label| Some((label, report.median(label, figure)?))).collect();
    let largest = values.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    let bars = values.iter().enumerate().map(|(line, &(label, value))| {
        let (top, length) = (40 + 26 * line, LONGEST_BAR * value / largest);
        let (baseline, colour) = (top + 14, if label == ROWCALL { "#0b6bcb" } else { "#9aa4af" });
        format!(
            "<text x='12' y='{baseline}'>{label}</text>\
             <rect x='{LABEL_WIDTH}' y='{top}' width='{length:.1}' height='18' fill='{colour}'/>\
             <text x='{:.1}' y='{baseline}'>{}</text>\n",
            LABEL_WIDTH as f64 + length + 6.0,
            rounded(value)
        )
    });
    format!(
        "<g transform='translate({} {})'>\n<text x='12' y='26' font-weight='bold'>{title}</text>\n{}</g>\n",
        place % 2 * PANEL_WIDTH,
        place / 2 * PANEL_HEIGHT,
        bars.collect::<String>()
    )
}
