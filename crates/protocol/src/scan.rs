//! Finds a delimiter eight bytes at a time. Header fields and properties are too short to repay a
//! call to `memchr`.

const ONES: u64 = u64::MAX / 0xFF;

/// Eight bytes. Its tests return a word whose lowest set bit lies in the first byte that passes.
#[derive(Clone, Copy)]
pub(crate) struct Word(u64);

impl Word {
    /// `limit` is at most 128.
    #[inline(always)]
    pub(crate) fn below(self, limit: u8) -> u64 {
        self.0.wrapping_sub(ONES * u64::from(limit)) & !self.0 & (ONES * 0x80)
    }

    #[inline(always)]
    pub(crate) fn equal(self, byte: u8) -> u64 {
        Self(self.0 ^ (ONES * u64::from(byte))).below(1)
    }
}

/// How many bytes come before the first that `stops`, which must not take 0xFF.
#[inline(always)]
pub(crate) fn run(bytes: &[u8], stops: impl Fn(Word) -> u64) -> usize {
    let mut rest = bytes;
    while let Some((word, after)) = rest.split_first_chunk() {
        let found = stops(Word(u64::from_le_bytes(*word)));
        if found != 0 {
            return bytes.len() - rest.len() + found.trailing_zeros() as usize / 8;
        }
        rest = after;
    }
    let last = rest.iter().rfold(u64::MAX, |word, byte| word << 8 | u64::from(*byte));
    bytes.len() - rest.len() + rest.len().min(stops(Word(last)).trailing_zeros() as usize / 8)
}
