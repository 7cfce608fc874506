//! Frames and checks messages, since pgwire trusts a client's lengths and panics on a short body.

use futures::SinkExt;
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio::io::{AsyncReadExt, Join, ReadHalf, Take, WriteHalf};
use tokio_util::codec::{Decoder, Framed};

use super::fatal;

/// A client's connection. Each read has a byte limit, since pgwire would buffer a gigabyte.
pub(super) type Socket =
    Framed<Join<Take<ReadHalf<MaybeTls>>, WriteHalf<MaybeTls>>, PgWireMessageServerCodec<()>>;

/// Reads one message, or `None` if the client has left. Cancel-safe.
pub(super) async fn receive(
    socket: &mut Socket,
    max_bytes: usize,
) -> PgWireResult<Option<Request>> {
    loop {
        if let [kind, a, b, c, d, body @ ..] = &socket.read_buffer()[..] {
            let length = (u32::from_be_bytes([*a, *b, *c, *d]) as usize).checked_sub(4);
            let length =
                length.ok_or_else(|| fatal("08P01", "a message is shorter than its header"))?;
            if length > max_bytes {
                let message = format!("a message may have up to {} KiB here", max_bytes >> 10);
                return Err(fatal("54000", message));
            }
            if let Some(body) = body.get(..length) {
                let malformed = "a message is malformed, is not UTF-8, or is not one for reading";
                check(*kind, body).ok_or_else(|| fatal("08P01", malformed))?;
                let mut frame = socket.read_buffer_mut().split_to(5 + length);
                return socket.codec_mut().decode(&mut frame);
            }
        }
        let mut chunk = vec![0; 8 << 10];
        socket.get_mut().reader_mut().set_limit(chunk.len() as u64);
        match socket.get_mut().read(&mut chunk).await? {
            0 => return Ok(None),
            length => socket.read_buffer_mut().extend(&chunk[..length]),
        }
    }
}

/// Checks a message body against its type's shape, in which `s` is a string and a digit is that
/// many bytes. `w`, `l` and `v` are counted lists of 2-byte, 4-byte and length-prefixed values.
fn check(kind: u8, mut body: &[u8]) -> Option<()> {
    let shape = match kind {
        b'Q' | b'p' => "s",
        b'P' => "ssl",
        b'B' => "sswvw",
        b'D' | b'C' => "1s",
        b'E' => "s4",
        b'S' | b'H' | b'X' => "",
        _ => return None,
    };
    for part in shape.chars() {
        let length = match part {
            's' => str::from_utf8(&body[..memchr::memchr(0, body)?]).ok()?.len() + 1,
            '1' => 1,
            '4' => 4,
            _ => usize::from(u16::from_be_bytes(body.split_off(..2)?.try_into().ok()?)),
        };
        match part {
            'v' => (0..length).try_for_each(|_| {
                let length = i32::from_be_bytes(body.split_off(..4)?.try_into().ok()?);
                body.split_off(..length.max(0) as usize).map(drop)
            })?,
            'w' => _ = body.split_off(..2 * length)?,
            'l' => _ = body.split_off(..4 * length)?,
            _ => _ = body.split_off(..length)?,
        }
    }
    body.is_empty().then_some(())
}

pub(super) async fn close_with(socket: &mut Socket, error: PgWireError) -> PgWireResult<()> {
    let mut error = ErrorInfo::from(error);
    error.severity = "FATAL".into();
    socket.send(Reply::ErrorResponse(error.into())).await?;
    Ok(socket.close().await?)
}

/// Splits a row into its fields, each of which follows its length.
pub(super) fn decode(mut row: &[u8]) -> Vec<Option<&[u8]>> {
    let next = || {
        let length = i32::from_be_bytes(row.split_off(..4)?.try_into().ok()?);
        Some(usize::try_from(length).ok().and_then(|it| row.split_off(..it)))
    };
    std::iter::from_fn(next).collect()
}

pub(super) fn encode(fields: &[Option<&[u8]>]) -> Vec<u8> {
    let mut row = Vec::new();
    for field in fields {
        row.extend(field.map_or(-1, |it| it.len() as i32).to_be_bytes());
        row.extend(field.unwrap_or_default());
    }
    row
}
