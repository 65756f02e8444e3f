//! A small HTTP service that finds the objects in an image. `docs/guides/rust.md` shows how to call it.

mod detect;
mod model;
#[cfg(test)]
mod tests;

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use axum::extract::{Query, State, rejection::QueryRejection};
use axum::{Json, Router, body::Body, http::StatusCode, routing::post};
use http_body_util::BodyExt;
use model::{Fault, Model};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MOST_BODY_BYTES: usize = 16 << 20;
/// For all bodies together. Only bytes that have arrived count, so a client that stalls keeps nobody waiting.
const MOST_HELD_BYTES: usize = 1 << 30;
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// The network uses every core, so a second request only hides the decoding. More would each hold an image for nothing.
const WORKERS: usize = 2;

struct Service {
    model: Model,
    room: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

type Refusal = (StatusCode, Json<Value>);

fn refusal(status: StatusCode, cause: impl ToString) -> Refusal {
    (status, Json(json!({ "error": cause.to_string() })))
}

/// Returns the body, and a permit from `room` for each of its bytes.
async fn receive(mut body: Body, room: Arc<Semaphore>) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
    let full = |_| refusal(StatusCode::SERVICE_UNAVAILABLE, "body: there is no room for it");
    let (mut bytes, mut held) = (Vec::new(), room.clone().try_acquire_many_owned(0).map_err(full)?);
    while let Some(frame) = body.frame().await {
        let part = frame.map_err(|error| refusal(StatusCode::BAD_REQUEST, error))?.into_data().unwrap_or_default();
        if bytes.len() + part.len() > MOST_BODY_BYTES {
            let cause = format!("body: expected at most {MOST_BODY_BYTES} bytes");
            return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        held.merge(room.clone().try_acquire_many_owned(part.len() as u32).map_err(full)?);
        bytes.extend_from_slice(&part);
    }
    Ok((bytes, held))
}

async fn detections(
    State(service): State<Arc<Service>>,
    settings: Result<Query<detect::Settings>, QueryRejection>,
    body: Body,
) -> Result<Json<Vec<detect::Detection>>, Refusal> {
    let (body, held) = tokio::time::timeout(UPLOAD_TIME, receive(body, service.room.clone()))
        .await
        .map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, "body: it did not arrive in time"))??;
    // Refused only now, because a client that is still sending might miss the answer.
    let Query(settings) = settings.map_err(|error| refusal(StatusCode::BAD_REQUEST, error.body_text()))?;
    let failed = |error: &dyn ToString| refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let turn = service.workers.clone().acquire_owned().await.map_err(|error| failed(&error))?;
    // The async threads stay free, and the permits stay with the work even if the client leaves.
    let work = tokio::task::spawn_blocking(move || {
        let _permits = (held, turn);
        detect::detect(&service.model, &body, &settings)
    });
    work.await.map_err(|error| failed(&error))?.map(Json)
}

fn router(model: Model, held_bytes: usize) -> Router {
    let (room, workers) = (Arc::new(Semaphore::new(held_bytes)), Arc::new(Semaphore::new(WORKERS)));
    Router::new().route("/detections", post(detections)).with_state(Arc::new(Service { model, room, workers }))
}

#[tokio::main]
async fn main() -> Result<(), Fault> {
    const USAGE: &str = "usage: service MODEL.onnx [PORT]";
    let (path, port) = (std::env::args().nth(1).ok_or(USAGE)?, std::env::args().nth(2));
    let port = port.map_or(Ok(8080), |port| port.parse()).map_err(|_| USAGE)?;
    let model = Model::load(&path).map_err(|fault| format!("{path}: {fault}"))?;
    // A model that cannot be run or read fails now, and not in each request.
    detect::find(&model, &image::RgbImage::new(64, 64), &Default::default())
        .map_err(|fault| format!("{path}: {fault}"))?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("POST an image to http://{}/detections", listener.local_addr()?);
    Ok(axum::serve(listener, router(model, MOST_HELD_BYTES)).await?)
}
