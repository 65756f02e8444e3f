//! Starts the service on a free loopback port, and calls it as a client would.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// The service stops when the runtime is dropped.
fn start() -> (Runtime, SocketAddr) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async { axum::serve(listener, super::router().unwrap()).await });
    (runtime, address)
}

fn post(address: SocketAddr, query: &str, head: &[f32]) -> (u16, Value) {
    let body: Vec<u8> = head.iter().flat_map(|number| number.to_le_bytes()).collect();
    let (mut stream, len) = (TcpStream::connect(address).unwrap(), body.len());
    write!(stream, "POST /detections?{query} HTTP/1.0\r\nContent-Length: {len}\r\n\r\n").unwrap();
    stream.write_all(&body).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (headers, body) = response.split_once("\r\n\r\n").unwrap();
    (headers.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
}

/// Two classes, and thousands of copies of one box at `x`.
fn head(x: f32) -> Vec<f32> {
    const COUNT: usize = 5_000;
    let mut head: Vec<f32> = [x, 0.0, x + 10.0, 10.0, 0.375, 0.125].into_iter().flat_map(|row| [row; COUNT]).collect();
    (head[4 * COUNT + 7], head[5 * COUNT + 9]) = (0.5, 0.75);
    head
}

#[test]
fn concurrent_clients_each_get_their_own_detections() {
    let (_runtime, address) = start();
    std::thread::scope(|scope| {
        for client in 0..2 * super::MOST_REQUESTS {
            scope.spawn(move || {
                for x in (0..4).map(|round| (100 * client + round) as f32) {
                    let corners = [x, 0.0, x + 10.0, 10.0];
                    let expected = json!([
                        { "corners": corners, "score": 0.75, "label": 1 },
                        { "corners": corners, "score": 0.5, "label": 0 },
                    ]);
                    assert_eq!(post(address, "classes=2", &head(x)), (200, expected));
                }
            });
        }
    });
}

#[test]
fn a_refusal_names_its_cause_and_the_service_goes_on() {
    let (_runtime, address) = start();
    for (query, head, status, cause) in [
        ("", head(0.0), 400, "classes"),
        ("classes=two", head(0.0), 400, "classes"),
        ("classes=2&iou=0.5", head(0.0), 400, "iou"),
        ("classes=3", head(0.0), 400, "a multiple of 28 bytes"),
        ("classes=2&iou_threshold=NaN", head(0.0), 400, "iou_threshold"),
        ("classes=2&max_output=99999999999", head(0.0), 400, "max_output"),
        ("classes=2", head(f32::NAN), 400, "finite"),
        ("classes=2", vec![0.0; super::MOST_BODY_BYTES / 4 + 1], 413, "at most 16777216 bytes"),
    ] {
        let answer = post(address, query, &head);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause), "{query}: {answer:?}");
    }
    assert_eq!(post(address, "classes=2", &[]), (200, json!([])));
}
