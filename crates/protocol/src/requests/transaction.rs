//! Deciding a transaction, whose half message was stored by a send.

use bytes::Bytes;

use crate::{RequestCode, Text, payload};

payload! {
    /// Commits or rolls back a half message. Stock producers send it oneway.
    pub struct EndTransaction {
        "producerGroup" => producer_group: Text,
        /// The half message's queue offset.
        "tranStateTableOffset" => queue_offset: i64,
        /// The half message's physical offset.
        "commitLogOffset" => physical_offset: i64,
        /// `TRANSACTION_COMMIT` or `TRANSACTION_ROLLBACK` of [`sys_flag`](crate::message::sys_flag), or 0 for "unknown".
        "commitOrRollback" => decision: i32,
        "fromTransactionCheck" => from_check: bool,
        /// The message's unique key.
        "msgId" => message_id: Option<Text>,
        "transactionId" => transaction_id: Option<Text>,
        "topic" => topic: Option<Text>,
    }
    request [RequestCode::END_TRANSACTION] -> ();

    /// Asks a producer, oneway, about an undecided transaction. It answers with [`EndTransaction`].
    pub struct CheckTransaction {
        "tranStateTableOffset" => queue_offset: i64,
        "commitLogOffset" => physical_offset: i64,
        /// The message's unique key.
        "msgId" => message_id: Option<Text>,
        "transactionId" => transaction_id: Option<Text>,
        "offsetMsgId" => offset_id: Option<Text>,
        "topic" => topic: Option<Text>,
        body => record: Bytes,
    }
    request [RequestCode::CHECK_TRANSACTION_STATE] -> ();
}
