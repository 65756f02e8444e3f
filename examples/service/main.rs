//! A small HTTP service that turns a detector's raw output into detections. `docs/rust.md` shows how to call it.
//!
//! A body waits in a temporary file until it is whole, so a client that stalls keeps nobody else from a turn.

mod detect;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::post};
use detect::{Detection, Settings};
use http_body_util::BodyExt;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// A head of 84 x 8,400 numbers takes 2.8 MB.
const MOST_BODY_BYTES: usize = 16 << 20;
/// For all bodies together. Only bytes that have arrived count, whatever a client declares.
const MOST_FILE_BYTES: usize = 4 << 30;
/// The bodies that are in memory at once.
const MOST_REQUESTS: usize = 16;
const UPLOAD_TIME: Duration = Duration::from_secs(30);

struct Service {
    kernels: rayon::ThreadPool,
    file_bytes: Semaphore,
    turns: Arc<Semaphore>,
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn bad(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }

    fn busy(cause: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }
}

impl From<boxwood::Error> for Refusal {
    fn from(error: boxwood::Error) -> Self {
        if matches!(error, boxwood::Error::Input { .. }) { Self::bad(error) } else { Self::busy(error) }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

/// Returns the body in a file, and a permit for each of its bytes.
async fn receive(mut body: Body, file_bytes: &Semaphore) -> Result<(File, SemaphorePermit<'_>), Refusal> {
    let room = |bytes| file_bytes.try_acquire_many(bytes).map_err(|_| Refusal::busy("body: there is no room for it"));
    let (mut file, mut held) = (File::from_std(tempfile::tempfile().map_err(Refusal::busy)?), room(0)?);
    while let Some(frame) = body.frame().await {
        let bytes = frame.map_err(|error| Refusal::bad(format!("body: {error}")))?.into_data().unwrap_or_default();
        if held.num_permits() + bytes.len() > MOST_BODY_BYTES {
            return Err(Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("body: expected at most {MOST_BODY_BYTES} bytes"),
            ));
        }
        held.merge(room(bytes.len() as u32)?);
        file.write_all(&bytes).await.map_err(Refusal::busy)?;
    }
    file.flush().await.and(file.rewind().await).map_err(Refusal::busy)?;
    Ok((file, held))
}

async fn detections(
    State(service): State<Arc<Service>>,
    settings: Result<Query<Settings>, QueryRejection>,
    body: Body,
) -> Result<Json<Vec<Detection>>, Refusal> {
    let (mut file, held) = tokio::time::timeout(UPLOAD_TIME, receive(body, &service.file_bytes))
        .await
        .map_err(|_| Refusal(StatusCode::REQUEST_TIMEOUT, "body: it did not arrive in time".into()))??;
    // Refused only now, because a client that is still sending might miss the answer.
    let Query(settings) = settings.map_err(|error| Refusal::bad(error.body_text()))?;
    let turn = service.turns.clone().acquire_owned().await;
    let mut body = Vec::with_capacity(held.num_permits());
    file.read_to_end(&mut body).await.map_err(Refusal::busy)?;

    // Inside a pool, boxwood's own tasks stay in that pool, and the async threads stay free.
    let (sender, answer) = oneshot::channel();
    service.kernels.spawn(move || {
        let _turn = turn;
        // Sending fails only if the client has left.
        let _ = sender.send(detect::detect(&body, &settings));
    });
    answer.await.map_err(Refusal::busy)?.map(Json)
}

fn router(file_bytes: usize) -> Result<Router, rayon::ThreadPoolBuildError> {
    let kernels = rayon::ThreadPoolBuilder::new().thread_name(|nth| format!("kernels-{nth}")).build()?;
    let service =
        Service { kernels, file_bytes: Semaphore::new(file_bytes), turns: Semaphore::new(MOST_REQUESTS).into() };
    Ok(Router::new().route("/detections", post(detections)).with_state(Arc::new(service)))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let port = std::env::args().nth(1).map_or(Ok(8080), |port| port.parse()).map_err(|_| "usage: service [PORT]")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("POST to http://{}/detections?classes=80", listener.local_addr()?);
    Ok(axum::serve(listener, router(MOST_FILE_BYTES)?).await?)
}
