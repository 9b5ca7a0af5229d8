//! Lays a draft out as a batch.

use super::draft::Draft;
use crate::format::Fixed;
use crate::format::batch::BatchHeader;
use crate::format::seal::Seal;

#[derive(Default)]
pub(super) struct Layout {
    /// A draft's messages in the order of their records: the queue, and below it the ordinal.
    order: Vec<u64>,
    pub(super) directory: Vec<u8>,
}

impl Layout {
    /// Seals the records, groups them by queue so that a pull reads few runs, and fills the directory.
    pub(super) fn describe(&mut self, draft: &mut Draft) -> BatchHeader {
        self.order.clear();
        let mut record_bytes = 0;
        for message in &mut draft.messages {
            message.row.seal = Seal::new(message.parts(&draft.records), message.body_crc);
            record_bytes += message.row.seal.length() as u32;
            self.order.push(u64::from(message.row.queue) << 32 | u64::from(message.row.ordinal));
        }
        self.order.sort_unstable();
        self.directory.clear();
        self.order
            .iter()
            .for_each(|&at| draft.messages[at as u32 as usize].row.put(&mut self.directory));
        draft.keys.iter().for_each(|key| key.put(&mut self.directory));
        self.directory.extend_from_slice(&draft.events);
        BatchHeader {
            index: draft.index,
            first_message: draft.first_message,
            queues: draft.queues,
            messages: draft.messages.len() as u32,
            keys: draft.keys.len() as u32,
            event_bytes: draft.events.len() as u32,
            record_bytes,
            directory_crc: crc32fast::hash(&self.directory),
            ..BatchHeader::data()
        }
    }

    /// Hands `put` all that follows the header of the `draft` that was last described.
    pub(super) fn put(&self, draft: &Draft, mut put: impl FnMut(&[u8])) {
        put(&self.directory);
        for &at in &self.order {
            let message = &draft.messages[at as u32 as usize];
            if message.shared_body.is_some() {
                message.parts(&draft.records).into_iter().for_each(&mut put);
            } else {
                put(&draft.records[message.record.clone()]);
            }
        }
    }
}
