//! Frames, and one descriptor each way, over a non-blocking socket.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

use crate::wire::{self, Frame, MAX_FRAME, Secret};

pub(super) struct Stream {
    pub(super) socket: OwnedFd,
    input: Vec<u8>,
    output: VecDeque<u8>,
    pub(super) descriptor_in: Option<OwnedFd>,
    pub(super) descriptor_out: Option<OwnedFd>,
    /// Why a write failed. It is reported only once all that the peer sent has been read.
    write_error: Option<Errno>,
}

impl Stream {
    /// A dialler passes the secret that it opens with.
    pub(super) fn new(socket: OwnedFd, greeting: Option<Secret>) -> Self {
        let output = greeting.iter().flat_map(|secret| secret.0.to_le_bytes()).collect();
        Self {
            socket,
            input: Vec::new(),
            output,
            descriptor_in: None,
            descriptor_out: None,
            write_error: None,
        }
    }

    pub(super) fn queue(&mut self, frame: &Frame) {
        let body = wire::encode(frame);
        self.output.extend((body.len() as u32).to_le_bytes());
        self.output.extend(body);
    }

    /// Writes what the socket will take, and says whether that was everything.
    pub(super) fn flush(&mut self) -> bool {
        while !self.output.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let descriptor = self.descriptor_out.as_ref().map(AsFd::as_fd);
            let mut control = SendAncillaryBuffer::new(&mut space);
            if descriptor.is_some() {
                control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
            }
            let bytes = [IoSlice::new(self.output.as_slices().0)];
            match sendmsg(&self.socket, &bytes, &mut control, SendFlags::NOSIGNAL) {
                Ok(written) => {
                    self.output.drain(..written);
                    self.descriptor_out = None;
                }
                Err(Errno::AGAIN) => return false,
                Err(error) => {
                    self.write_error.get_or_insert(error);
                    self.output.clear();
                    // The stream has a hole in it now; this makes sure that both ends see it end.
                    let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
                }
            }
        }
        true
    }

    /// Reads once, so that no connection can hold the service up. The stream's end is `CONNRESET`.
    pub(super) fn fill(&mut self, scratch: &mut [u8]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        match recvmsg(&self.socket, &mut [IoSliceMut::new(scratch)], &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) if received.bytes > 0 => self.input.extend(&scratch[..received.bytes]),
            Err(Errno::AGAIN) => {}
            end => return Err(self.write_error.or(end.err()).unwrap_or(Errno::CONNRESET)),
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
                self.descriptor_in = descriptors.next();
            }
        }
        Ok(())
    }

    pub(super) fn take_greeting(&mut self) -> Option<Secret> {
        let secret = Secret(u128::from_le_bytes(*self.input.first_chunk()?));
        self.input.drain(..size_of::<Secret>());
        Some(secret)
    }

    /// The buffer grows only with bytes that have arrived, never on the word of a length.
    pub(super) fn take_frame(&mut self) -> Result<Option<Frame>> {
        let Some((header, rest)) = self.input.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*header) as usize;
        if length > MAX_FRAME {
            return Err(Errno::PROTO);
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let frame = postcard::from_bytes(body).map_err(|_| Errno::PROTO)?;
        self.input.drain(..size_of::<u32>() + length);
        Ok(Some(frame))
    }
}
