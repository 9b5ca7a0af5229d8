//! A payload with its type erased, so that the way of a call or a reply is compiled once and not for every request.

use kerolox_protocol::{
    Bytes, Credentials, Frame, FrameError, Head, Payload, Request, RequestCode, ResponseCode,
    Signature,
};

/// All that writing a frame asks of its payload.
pub(crate) trait Encode: Sync {
    fn header(
        &self,
        head: &Head,
        signature: Option<&Signature>,
        bytes_max: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), FrameError>;
    fn bytes(&self) -> Option<&Bytes>;
    /// The code that it has as a reply.
    fn status(&self) -> ResponseCode;
    fn to_frame(&self, head: Head) -> Frame;
}

/// All that a call asks of its request.
pub(crate) trait Outgoing: Encode {
    fn request_code(&self) -> RequestCode;
    fn signed<'a>(&self, credentials: &'a Credentials) -> Signature<'a>;
}

impl<P: Payload> Encode for P {
    #[inline]
    fn header(
        &self,
        head: &Head,
        signature: Option<&Signature>,
        bytes_max: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), FrameError> {
        head.encode_signed(self, signature, bytes_max, out)
    }

    #[inline]
    fn bytes(&self) -> Option<&Bytes> {
        self.body()
    }

    fn status(&self) -> ResponseCode {
        self.response_code()
    }

    fn to_frame(&self, head: Head) -> Frame {
        Frame::of(head, self)
    }
}

impl<R: Request> Outgoing for R {
    fn request_code(&self) -> RequestCode {
        self.code()
    }

    fn signed<'a>(&self, credentials: &'a Credentials) -> Signature<'a> {
        credentials.sign(self)
    }
}
