//! Starts the service on a free loopback port, and calls it as a client would.

use std::io::{Cursor, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use boxwood::{CocoCounts, RleMasks, Tensor, YoloOptions, YoloTask};
use image::{ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::model::Model;
use super::{MOST_BODY_BYTES, MOST_HELD_BYTES};

/// A segmenter that sees one object in the middle of its input, of the class whose colour is the strongest there.
fn model() -> Model {
    let network = |input: &Tensor<f32>| {
        let colours = [0, 1, 2].map(|channel| input.as_slice()[(32 * channel + 16) * 32 + 16]);
        let mut head = [[0.0; 21]; 8];
        head.iter_mut()
            .zip([16.0, 16.0, 8.0, 4.0].into_iter().chain(colours).chain([1.0]))
            .for_each(|(row, number)| row[3] = number);
        Ok(vec![(vec![1, 8, 21], head.as_flattened().to_vec()), (vec![1, 1, 8, 8], vec![1.0; 64])])
    };
    Model { network: Box::new(network), input_size: [32, 32], task: YoloTask::Segment, options: YoloOptions::default() }
}

/// The service stops when the runtime is dropped.
fn start(held_bytes: usize) -> (Runtime, SocketAddr) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async move { axum::serve(listener, super::router(model(), held_bytes)).await });
    (runtime, address)
}

fn post(address: SocketAddr, query: &str, body: &[u8]) -> (u16, Value) {
    let (mut stream, len) = (TcpStream::connect(address).unwrap(), body.len());
    write!(stream, "POST /detections?{query} HTTP/1.0\r\nContent-Length: {len}\r\n\r\n").unwrap();
    stream.write_all(body).unwrap();
    answer(stream)
}

/// Declares the largest body, waits until the service reads it, and sends only `sent` zeros.
fn stall(address: SocketAddr, sent: usize) -> TcpStream {
    let (mut stream, mut go_on) = (TcpStream::connect(address).unwrap(), [0; 25]);
    let headers =
        format!("Host: test\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length: {MOST_BODY_BYTES}");
    write!(stream, "POST /detections HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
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

/// It is `2 * height` wide, and has one of the three colours over a faint pattern.
fn picture(height: u32, colour: usize, format: ImageFormat) -> Vec<u8> {
    let pixel = |x: u32, y: u32| Rgb(std::array::from_fn(|nth| if nth == colour { 255 } else { (x * y % 29) as u8 }));
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_fn(2 * height, height, pixel).write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn concurrent_clients_each_get_their_own_detections() {
    let (_runtime, address) = start(MOST_HELD_BYTES);
    std::thread::scope(|scope| {
        for (client, format) in [ImageFormat::Png, ImageFormat::Jpeg].repeat(12).into_iter().enumerate() {
            scope.spawn(move || {
                let (scale, label) = (1 << (client / 6), client % 3);
                let (status, found) = post(address, "", &picture(16 * scale as u32, label, format));
                let corners = [12, 6, 20, 10].map(|corner| (corner * scale) as f32);
                assert_eq!((status, found.as_array().unwrap().len()), (200, 1));
                assert_eq!((&found[0]["corners"], &found[0]["label"]), (&json!(corners), &json!(label)));
                let (mask, size) = (&found[0]["mask"], [16 * scale, 32 * scale]);
                let counts = CocoCounts::Compressed(mask["counts"].as_str().unwrap().as_bytes());
                assert_eq!(mask["size"], json!(size));
                assert!(RleMasks::from_coco(size, &[counts]).unwrap().areas().eq([32 * scale * scale]));
            });
        }
    });
}

#[test]
fn a_refusal_names_its_cause_and_the_service_goes_on() {
    let (_runtime, address) = start(MOST_HELD_BYTES);
    let [png, jpeg] = [ImageFormat::Png, ImageFormat::Jpeg].map(|format| picture(200, 0, format));
    // Its header says 20,000 x 20,000, and it has too few pixels for that to be decoded.
    let (mut huge, frame) = (jpeg.clone(), jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap());
    huge[frame + 5..][..4].copy_from_slice([20_000u16.to_be_bytes(); 2].as_flattened());
    for (query, body, status, cause) in [
        ("iou=0.5", &png[..], 400, "iou"),
        ("iou_threshold=NaN", &png, 400, "iou_threshold"),
        ("score_threshold=25", &png, 400, "score_threshold"),
        ("max_output=99999999999", &png, 400, "max_output"),
        ("", &[], 400, "JPEG or PNG"),
        ("", b"GIF89a and so on", 400, "JPEG or PNG"),
        ("", &png[..png.len() / 2], 400, "JPEG or PNG"),
        ("", &jpeg[..100], 400, "JPEG or PNG"),
        ("", &jpeg[..jpeg.len() / 2], 400, "JPEG or PNG"),
        ("", &huge, 413, "20000 x 20000"),
        ("", &vec![0; MOST_BODY_BYTES + 1], 413, "at most 16777216 bytes"),
    ] {
        let answer = post(address, query, body);
        let names_cause = answer.1["error"].as_str().is_some_and(|error| error.contains(cause));
        assert!(answer.0 == status && names_cause, "{query}, {} bytes: {answer:?}", body.len());
    }
    assert_eq!(post(address, "max_output=0", &png), (200, json!([])));
}

#[test]
fn a_photograph_is_turned_as_its_exif_tag_says() {
    let (_runtime, address) = start(MOST_HELD_BYTES);
    let quarter_turn = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let jpeg = picture(16, 0, ImageFormat::Jpeg);
    let (_, found) = post(address, "", &[&jpeg[..2], quarter_turn, &jpeg[2..]].concat());
    assert_eq!(found[0]["mask"]["size"], json!([32, 16]));
}

#[test]
fn stalled_uploads_keep_nobody_waiting() {
    // They declare a hundred times as much as there is room for.
    let (_runtime, address) = start(2 * MOST_BODY_BYTES);
    let mut stalled: Vec<_> = (0..200).map(|nth| stall(address, [0, 1, 100_000][nth % 3])).collect();
    for _ in 0..3 {
        // Some trickle.
        stalled[100..].iter_mut().for_each(|stream| stream.write_all(&[0]).unwrap());
        let (status, found) = post(address, "", &picture(16, 0, ImageFormat::Png));
        assert_eq!((status, found.as_array().unwrap().len()), (200, 1));
    }

    // None of them had to go for that, and one that goes on is served.
    let mut resumed = stalled.swap_remove(0);
    for stream in &mut stalled {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    let mut body = picture(16, 0, ImageFormat::Png);
    body.resize(MOST_BODY_BYTES, 0);
    resumed.write_all(&body).unwrap();
    assert_eq!(answer(resumed).0, 200);
}

#[test]
fn a_body_without_room_is_refused_and_room_comes_back() {
    let body = picture(4, 0, ImageFormat::Png);
    let (_runtime, address) = start(body.len());
    for _ in 0..3 {
        assert_eq!(post(address, "", &body.repeat(2)), (503, json!({ "error": "body: there is no room for it" })));
        assert_eq!(post(address, "", &body).0, 200);
    }
}
