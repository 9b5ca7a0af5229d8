//! How followers hear of commits.

use tokio::time::sleep;

use crate::fixture::*;
use crate::network::{APPEND, frames};

const SENDS: usize = 40;

/// Sends `bytes` every millisecond, onto quick disks, and counts the appends that go to both followers without a batch.
async fn bare_appends(bytes: usize) -> usize {
    let mut cluster = Cluster::of([1, 2, 3].map(seat));
    cluster.options.segment_bytes = 4 << 20;
    cluster.network.tapped.lock().extend([1, 2, 3].map(|id| (id, Vec::new())));
    let cluster = cluster.started().await;
    let [leader, followers @ ..] = cluster.roles().await;
    let count = || {
        let recordings = cluster.network.tapped.lock()[&leader].clone();
        let all = recordings.iter().flat_map(frames);
        all.filter(|it| it.head.code == APPEND.0 && it.body.is_empty()).count()
    };
    let before = count();
    // The last 15 ms bring no sends, and are well short of a heartbeat's interval.
    for now_ms in 0..SENDS + 15 {
        if now_ms < SENDS {
            cluster.writer.sequence(&cluster.up[&leader].store, bytes).unwrap();
        }
        cluster.up.values().for_each(|process| process.store.flush());
        sleep(millis(1)).await;
    }
    assert_eq!(followers.map(|id| cluster.view(id).messages.len()), [SENDS; 2]);
    count() - before
}

#[tokio::test(start_paused = true)]
async fn news_of_a_small_batch_leaves_at_once_and_that_of_a_large_one_with_the_next() {
    let (small, large) = (bare_appends(100).await, bare_appends(20_000).await);
    assert!(large * 4 < small * 3, "{small} and {large}");
}
