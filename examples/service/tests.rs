//! Starts the service on a free loopback port, and calls it as a client would.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::{MOST_BODY_BYTES, MOST_HELD_BYTES};

/// The service stops when the runtime is dropped.
fn start(held_bytes: usize) -> (Runtime, SocketAddr) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async move { axum::serve(listener, super::router(held_bytes)).await });
    (runtime, address)
}

fn post(address: SocketAddr, query: &str, head: &[f32]) -> (u16, Value) {
    let body: Vec<u8> = head.iter().flat_map(|number| number.to_le_bytes()).collect();
    let (mut stream, len) = (TcpStream::connect(address).unwrap(), body.len());
    write!(stream, "POST /detections?{query} HTTP/1.0\r\nContent-Length: {len}\r\n\r\n").unwrap();
    stream.write_all(&body).unwrap();
    answer(stream)
}

/// Declares the largest body, waits until the service reads it, and sends only `sent` zeros.
fn stall(address: SocketAddr, sent: usize) -> TcpStream {
    let (mut stream, mut go_on) = (TcpStream::connect(address).unwrap(), [0; 25]);
    let headers =
        format!("Host: test\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length: {MOST_BODY_BYTES}");
    write!(stream, "POST /detections?classes=4 HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    stream.read_exact(&mut go_on).unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    stream.write_all(&vec![0; sent]).unwrap();
    stream
}

fn answer(mut stream: TcpStream) -> (u16, Value) {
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
    let (_runtime, address) = start(MOST_HELD_BYTES);
    std::thread::scope(|scope| {
        for client in 0..32 {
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
    let (_runtime, address) = start(MOST_HELD_BYTES);
    for (query, head, status, cause) in [
        ("", head(0.0), 400, "classes"),
        ("classes=two", head(0.0), 400, "classes"),
        ("classes=2&iou=0.5", head(0.0), 400, "iou"),
        ("classes=2&fmt=centres", head(0.0), 400, "fmt"),
        ("classes=1&fmt=xywh", vec![f32::MAX; 5], 400, "finite corners"),
        ("classes=3", head(0.0), 400, "a multiple of 28 bytes"),
        ("classes=2&iou_threshold=NaN", head(0.0), 400, "iou_threshold"),
        ("classes=2&max_output=99999999999", head(0.0), 400, "max_output"),
        ("classes=2", head(f32::NAN), 400, "finite"),
        ("classes=2", vec![0.0; MOST_BODY_BYTES / 4 + 1], 413, "at most 16777216 bytes"),
    ] {
        let answer = post(address, query, &head);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause), "{query}: {answer:?}");
    }
    assert_eq!(post(address, "classes=2", &[]), (200, json!([])));
}

#[test]
fn rows_are_corners_unless_a_format_is_given_and_a_box_may_have_several_labels() {
    let (_runtime, address) = start(MOST_HELD_BYTES);
    for (query, corners) in [("classes=2", [4.0, 6.0, 8.0, 10.0]), ("classes=2&fmt=cxcywh", [0.0, 1.0, 8.0, 11.0])] {
        let expected = json!([
            { "corners": corners, "score": 0.75, "label": 1 },
            { "corners": corners, "score": 0.5, "label": 0 },
        ]);
        assert_eq!(post(address, query, &[4.0, 6.0, 8.0, 10.0, 0.5, 0.75]), (200, expected));
    }
    assert_eq!(post(address, "classes=0", &[4.0, 6.0, 8.0, 10.0]), (200, json!([])));
}

#[test]
fn stalled_uploads_keep_nobody_waiting() {
    // They declare a hundred times as much as there is room for.
    let (_runtime, address) = start(2 * MOST_BODY_BYTES);
    let mut stalled: Vec<_> = (0..200).map(|nth| stall(address, [0, 1, 100_000][nth % 3])).collect();
    for _ in 0..3 {
        // Some trickle.
        stalled[100..].iter_mut().for_each(|stream| stream.write_all(&[0]).unwrap());
        let (status, found) = post(address, "classes=2", &head(0.0));
        assert_eq!((status, found.as_array().unwrap().len()), (200, 2));
    }

    // None of them had to go for that, and one that goes on is served.
    let mut resumed = stalled.swap_remove(0);
    for stream in &mut stalled {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    resumed.write_all(&vec![0; MOST_BODY_BYTES]).unwrap();
    assert_eq!(answer(resumed), (200, json!([])));
}

#[test]
fn a_body_without_room_is_refused_and_room_comes_back() {
    let (_runtime, address) = start(24);
    for _ in 0..3 {
        assert_eq!(post(address, "classes=2", &[0.0; 12]), (503, json!({ "error": "body: there is no room for it" })));
        assert_eq!(post(address, "classes=2", &[0.0; 6]), (200, json!([])));
    }
}
