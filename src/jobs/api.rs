//! Starting a workflow over HTTP, and asking how its job went.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use rowcall_change::Problem;
use serde::Deserialize;

use super::{
    Store, outcome, start,
    store::{Detail, Started},
};
use crate::runtime::{
    Fault,
    http::{ApiError, Running},
};

use crate::lock::lock;

/// The store of whichever configuration is in force.
#[derive(Clone)]
pub struct Stores {
    running: Running,
    last: Arc<Mutex<Option<Store>>>,
}

impl Stores {
    pub fn new(running: Running) -> Self {
        Self { running, last: Arc::default() }
    }

    pub fn get(&self) -> Result<Store, Fault> {
        let config = self.running.borrow().clone();
        let mut last = lock(&self.last);
        match last.as_ref().filter(|store| Arc::ptr_eq(&store.config, &config)) {
            Some(store) => Ok(store.clone()),
            None => Ok(last.insert(Store::new(&config)?).clone()),
        }
    }
}

pub fn routes(running: Running) -> Router {
    Router::new()
        .route("/api/workflows/{name}/start", post(start))
        .route("/api/jobs/{id}", get(show))
        .with_state(Stores::new(running.clone()))
        .merge(outcome::routes(running))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    params: Option<start::Json>,
    key: Option<String>,
}

async fn start(
    State(stores): State<Stores>,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<(StatusCode, Json<Started>), ApiError> {
    let store = stores.get()?;
    if store.config.workflow(&name).is_none() {
        return Err(ApiError::not_found("there is no such workflow", "name one of those under `workflows`"));
    }
    let Request { params, key } = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| {
            Problem::new(
                format!("the body is not a start: {error}"),
                r#"write it like {"params": {"order": 7}, "key": "7"}"#,
            )
        })?;
    let started = store.start(&name, params.as_deref(), key.as_deref()).await?;
    Ok((if started.created { StatusCode::CREATED } else { StatusCode::OK }, Json(started)))
}

async fn show(State(stores): State<Stores>, Path(id): Path<String>) -> Result<Json<Detail>, ApiError> {
    let found = stores.get()?.find(&id).await?;
    found
        .map(Json)
        .ok_or_else(|| ApiError::not_found("there is no such job", "give its number, or its start's id"))
}
