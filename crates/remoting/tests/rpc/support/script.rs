//! A peer that does exactly what the test tells it, frame by frame.

use bytes::BytesMut;
use kerolox_remoting::{Encoding, Frame, Head, Request, ResponseCode, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub struct Script {
    pub stream: Box<dyn Stream>,
    buffer: BytesMut,
}

impl Script {
    pub fn new(stream: impl Stream) -> Self {
        Self { stream: Box::new(stream), buffer: BytesMut::new() }
    }

    pub fn request(opaque: i32, request: &impl Request) -> Frame {
        Frame::of(Head::request(request.code(), opaque, Encoding::Json), request)
    }

    pub fn oneway(request: &impl Request) -> Frame {
        Frame::of(Head::request(request.code(), 0, Encoding::Json).oneway(), request)
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub async fn send(&mut self, frame: &Frame) {
        self.write(&frame.to_bytes().unwrap()).await;
    }

    /// Sends a request and takes the next frame.
    pub async fn ask(&mut self, request: &Frame) -> Frame {
        self.send(request).await;
        self.frame().await
    }

    /// Answers with the request's own body.
    pub async fn answer(&mut self, request: &Frame, code: ResponseCode) {
        self.send(&Frame::of(request.head.response(code), &request.body)).await;
    }

    /// Answers the next request, and returns it.
    pub async fn serve_one(&mut self) -> Frame {
        let request = self.frame().await;
        self.answer(&request, ResponseCode::SUCCESS).await;
        request
    }

    pub async fn frame(&mut self) -> Frame {
        self.next().await.expect("the connection is open")
    }

    /// `None` once the other end has closed.
    pub async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.buffer, usize::MAX).unwrap() {
                return Some(frame);
            }
            self.buffer.reserve(16 << 10);
            self.stream.read_buf(&mut self.buffer).await.ok().filter(|read| *read > 0)?;
        }
    }
}
