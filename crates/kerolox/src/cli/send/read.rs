//! Turns the input into checked messages.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};

use kerolox_broker::BrokerConfig;
use kerolox_client::{Error, Message, Text};
use kerolox_protocol::message::properties::TAGS;
use tokio::sync::mpsc::Sender;

use super::Send;
use super::lines::Lines;
use super::round::{Lane, Outgoing, Round, Stop};
use crate::cli::Exit;
use crate::cli::json_lines::{self, Line};

pub struct Reader {
    options: Send,
    topic: Text,
    order_key: Option<Text>,
    /// The queue that each queue of a copied topic is sent to, and the same as a set.
    queues: HashMap<(String, u32), u32>,
    taken: HashSet<u32>,
}

impl Reader {
    /// Fails if the flags would spoil every message.
    pub fn new(options: Send) -> Result<Self, Error> {
        let topic = Text::from(&*options.topic);
        let order_key = options.order_key.as_deref().map(Text::from);
        let reader =
            Self { options, topic, order_key, queues: HashMap::new(), taken: HashSet::new() };
        reader.with_flags(Message::new(reader.topic.clone(), "any")).check()?;
        Ok(reader)
    }

    /// Reads to the end, to the first bad line, or until nobody takes the rounds.
    pub fn run(mut self, rounds: &Sender<Round>) {
        let mut round = Round::default();
        let outcome = match self.options.body.take() {
            Some(body) => self.add(1, &body.into_encoded_bytes(), &mut round),
            None if self.options.whole => self.read_whole(&mut round),
            None => self.read_lines(&mut round, rounds),
        };
        round.stop = outcome.err();
        _ = rounds.blocking_send(round);
    }

    fn read_whole(&mut self, round: &mut Round) -> Result<(), Stop> {
        let (mut body, limit) = (Vec::new(), BrokerConfig::BODY_BYTES_LIMIT);
        io::stdin()
            .take(limit as u64 + 1)
            .read_to_end(&mut body)
            .map_err(|it| unreadable(1, it))?;
        if body.len() > limit {
            return Err(Stop::new(1, Exit::BadInput, format!("the input is over {limit} bytes")));
        }
        self.add(1, &body, round)
    }

    fn read_lines(&mut self, round: &mut Round, rounds: &Sender<Round>) -> Result<(), Stop> {
        let mut lines = Lines::new(io::stdin()).map_err(|error| unreadable(1, error))?;
        for number in 1.. {
            let Some(line) = lines.read().map_err(|error| unreadable(number, error))? else {
                break;
            };
            if !line.trim_ascii_start().is_empty() {
                self.add(number, line, round)?;
            }
            let is_due = round.is_full() || (!round.is_empty() && !lines.is_ready());
            if is_due && rounds.blocking_send(std::mem::take(round)).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, number: u64, text: &[u8], round: &mut Round) -> Result<(), Stop> {
        let bad = |problem: String| Stop::new(number, Exit::BadInput, problem);
        let Line { message, order_key, origin, delay } = match self.options.json {
            true => json_lines::read(&self.topic, text).map_err(bad)?,
            false => Message::new(self.topic.clone(), text.to_vec()).into(),
        };
        let delay = delay.or(self.options.delay);
        let message = delay.into_iter().fold(self.with_flags(message), Message::with_delay);
        message.check().map_err(|error| bad(error.to_string()))?;
        if message.body().is_empty() {
            return Err(bad("the body is empty, which no broker takes".into()));
        }

        let (lane, message) =
            match (order_key.map(Text::from).or_else(|| self.order_key.clone()), origin) {
                (Some(key), _) => (Lane::Key(key.clone()), message.ordered_by(&*key)),
                (None, Some(origin)) => {
                    let queue = self.queue_for(origin);
                    (Lane::Queue(queue), message.to_nth_queue(queue))
                }
                (None, None) => (Lane::Any, message),
            };
        round.push(lane, Outgoing { line: number, message, is_delayed: delay.is_some() });
        Ok(())
    }

    /// What a line says comes before what the flags say, and keys add up.
    fn with_flags(&self, mut message: Message) -> Message {
        let Send { tag, keys, properties, .. } = &self.options;
        if let Some(tag) = tag.as_ref().filter(|_| message.property(TAGS).is_none()) {
            message = message.with_tag(tag);
        }
        // Backwards, so that of two flags the later counts.
        for (name, value) in properties.iter().rev() {
            if message.property(name).is_none() {
                message = message.with_property(name, value);
            }
        }
        keys.iter().fold(message, Message::with_key)
    }

    /// A queue keeps its number, unless the same queue of another broker came first.
    fn queue_for(&mut self, origin: (String, u32)) -> u32 {
        let taken = &mut self.taken;
        *self.queues.entry(origin).or_insert_with_key(|&(_, queue)| {
            let mut candidates = std::iter::once(queue).chain(taken.len() as u32..);
            candidates.find(|candidate| taken.insert(*candidate)).unwrap_or(queue)
        })
    }
}

fn unreadable(line: u64, error: io::Error) -> Stop {
    Stop::new(line, Exit::BadInput, format!("cannot read it: {error}"))
}
