//! A small HTTP service that turns a detector's raw output into detections. `docs/rust.md` shows how to call it.

mod detect;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Query, Request, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use detect::{Detection, Settings};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

/// A head of 84 x 8,400 numbers takes 2.8 MB.
const MOST_BODY_BYTES: usize = 16 << 20;
/// Further requests wait with their bodies unread, which bounds the memory in use.
const MOST_REQUESTS: usize = 16;
/// A client that stalls must not hold its place for ever.
const UPLOAD_TIME: Duration = Duration::from_secs(30);

struct Service {
    kernels: rayon::ThreadPool,
    places: Arc<Semaphore>,
}

type Refusal = (StatusCode, Json<Value>);

fn refusal(status: StatusCode, cause: impl ToString) -> Refusal {
    (status, Json(json!({ "error": cause.to_string() })))
}

async fn detections(State(service): State<Arc<Service>>, request: Request) -> Result<Json<Vec<Detection>>, Refusal> {
    let settings = Query::<Settings>::try_from_uri(request.uri());
    let place = service.places.clone().acquire_owned().await;
    let body = tokio::time::timeout(UPLOAD_TIME, Bytes::from_request(request, &()))
        .await
        .map_err(|_| refusal(StatusCode::REQUEST_TIMEOUT, "body: it did not arrive in time"))?
        .map_err(|error| refusal(error.status(), format!("body, of at most {MOST_BODY_BYTES} bytes: {error}")))?;
    // Refused only now, because a client that is still sending might miss the answer.
    let Query(settings) = settings.map_err(|error| refusal(StatusCode::BAD_REQUEST, error.body_text()))?;

    // Inside a pool, boxwood's own tasks stay in that pool, and the async threads stay free.
    let (sender, answer) = oneshot::channel();
    service.kernels.spawn(move || {
        let _place = place;
        // Sending fails only if the client has left.
        let _ = sender.send(detect::detect(&body, &settings));
    });
    match answer.await.map_err(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, error))? {
        Ok(found) => Ok(Json(found)),
        Err(detect::Failure::BadInput(cause)) => Err(refusal(StatusCode::BAD_REQUEST, cause)),
        Err(detect::Failure::Unavailable(cause)) => Err(refusal(StatusCode::SERVICE_UNAVAILABLE, cause)),
    }
}

fn router() -> Result<Router, rayon::ThreadPoolBuildError> {
    let kernels = rayon::ThreadPoolBuilder::new().thread_name(|nth| format!("kernels-{nth}")).build()?;
    let service = Arc::new(Service { kernels, places: Arc::new(Semaphore::new(MOST_REQUESTS)) });
    Ok(Router::new()
        .route("/detections", post(detections))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
        .with_state(service))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let port = std::env::args().nth(1).map_or(Ok(8080), |port| port.parse()).map_err(|_| "usage: service [PORT]")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("POST to http://{}/detections?classes=80", listener.local_addr()?);
    Ok(axum::serve(listener, router()?).await?)
}
