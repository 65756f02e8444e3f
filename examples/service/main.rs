//! A small HTTP service that turns a detector's raw output into detections. `docs/guides/rust.md` shows how to call it.

mod detect;
#[cfg(test)]
mod tests;

use std::{error::Error, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::extract::{Query, State, rejection::QueryRejection};
use axum::{Json, Router, body::Body, http::StatusCode, routing::post};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A head of 84 x 8,400 numbers takes 2.8 MB.
const MOST_BODY_BYTES: usize = 16 << 20;
/// For all bodies together. Only bytes that have arrived count, so a client that stalls keeps nobody waiting.
const MOST_HELD_BYTES: usize = 1 << 30;
const UPLOAD_TIME: Duration = Duration::from_secs(30);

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
    State(room): State<Arc<Semaphore>>,
    settings: Result<Query<detect::Settings>, QueryRejection>,
    body: Body,
) -> Result<Json<Vec<detect::Detection>>, Refusal> {
    let (body, held) = tokio::time::timeout(UPLOAD_TIME, receive(body, room))
        .await
        .map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, "body: it did not arrive in time"))??;
    // Refused only now, because a client that is still sending might miss the answer.
    let Query(settings) = settings.map_err(|error| refusal(StatusCode::BAD_REQUEST, error.body_text()))?;
    // The async threads stay free, and the permit stays with the bytes even if the client leaves.
    let work = tokio::task::spawn_blocking(move || {
        let _held = held;
        detect::detect(&body, &settings)
    });
    work.await.map_err(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, error))?.map(Json)
}

fn router(held_bytes: usize) -> Router {
    Router::new().route("/detections", post(detections)).with_state(Arc::new(Semaphore::new(held_bytes)))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let port = std::env::args().nth(1).map_or(Ok(8080), |port| port.parse()).map_err(|_| "usage: service [PORT]")?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("POST to http://{}/detections?classes=80", listener.local_addr()?);
    Ok(axum::serve(listener, router(MOST_HELD_BYTES)).await?)
}
