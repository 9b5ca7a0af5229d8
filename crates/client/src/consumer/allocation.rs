//! Which queues a member takes. Every member works this out alone, so it must be exactly what the
//! Java and Go clients do.

/// How a group divides a topic's queues. All of its members must use the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocation {
    /// Each takes a run of neighbouring queues. Every client's default: `AllocateMessageQueueAveragely`.
    #[default]
    Blocks,
    /// Queues are dealt out in turn: `AllocateMessageQueueAveragelyByCircle`.
    Circle,
}

impl Allocation {
    /// The share of `me` in the sorted `queues`. `None` if `me` is not among the `members`.
    pub(super) fn share<Q: Clone>(
        self,
        queues: &[Q],
        members: &[String],
        me: &str,
    ) -> Option<Vec<Q>> {
        members.iter().find(|member| *member == me)?;
        // Java compares strings by UTF-16 code unit.
        let rank = members.iter().filter(|it| it.encode_utf16().lt(me.encode_utf16())).count();
        Some(match self {
            Self::Blocks => {
                let (each, left_over) =
                    (queues.len() / members.len(), queues.len() % members.len());
                let start_of = |rank: usize| rank * each + rank.min(left_over);
                queues[start_of(rank)..start_of(rank + 1)].to_vec()
            }
            Self::Circle => queues.iter().skip(rank).step_by(members.len()).cloned().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(allocation: Allocation, queue_count: u32, members: &[&str]) -> Vec<Vec<u32>> {
        let queues: Vec<u32> = (0..queue_count).collect();
        let members: Vec<String> = members.iter().map(|it| it.to_string()).collect();
        members.iter().map(|me| allocation.share(&queues, &members, me).unwrap()).collect()
    }

    #[test]
    fn the_first_members_in_javas_order_take_what_is_left_over() {
        let members = ["10.0.0.9@1", "10.0.0.10@1", "Z"];
        assert_eq!(shares(Allocation::Blocks, 8, &members), [&[3, 4, 5][..], &[0, 1, 2], &[6, 7]]);
        assert_eq!(shares(Allocation::Circle, 5, &members), [&[1, 4][..], &[0, 3], &[2]]);
        assert_eq!(shares(Allocation::Blocks, 2, &members), [&[1][..], &[0], &[]]);
        assert_eq!(shares(Allocation::Blocks, 2, &["\u{FF21}", "😀"]), [[1], [0]]);
    }

    #[test]
    fn a_stranger_has_no_share() {
        assert_eq!(Allocation::Blocks.share(&[0], &["a".into()], "b"), None);
    }

    #[test]
    fn every_queue_has_exactly_one_owner() {
        let names = ["g", "c", "a", "i", "e", "b", "h", "d", "f"];
        for allocation in [Allocation::Blocks, Allocation::Circle] {
            for (queues, members) in (0..30).flat_map(|it| (1..=9).map(move |count| (it, count))) {
                let mut owned = shares(allocation, queues, &names[..members]).concat();
                owned.sort();
                assert_eq!(owned, Vec::from_iter(0..queues));
            }
        }
    }
}
