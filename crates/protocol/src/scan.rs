//! Finds delimiters sixteen bytes at a time. Header fields and properties are too short to repay a
//! call to `memchr` for each.

use wide::u8x16;

const BLOCK_BYTES: usize = 16;

/// The bytes to look for: every one up to `up_to`, and those in `also`.
#[derive(Clone, Copy)]
pub(crate) struct Delimiters<const N: usize> {
    pub(crate) up_to: u8,
    pub(crate) also: [u8; N],
}

impl<const N: usize> Delimiters<N> {
    /// The position of each in `bytes`, from `start` on.
    #[inline(always)]
    pub(crate) fn positions(self, bytes: &[u8], start: usize) -> impl Iterator<Item = usize> {
        let (mut block, mut found) = (start.wrapping_sub(BLOCK_BYTES), 0);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while found == 0 {
                    block = block.wrapping_add(BLOCK_BYTES);
                    found = self.in_block(bytes, block)?;
                }
                let position = block + found.trailing_zeros() as usize;
                found &= found - 1;
                Some(position)
            },
        )
    }

    /// The position of the first from `start` on, or else the end.
    #[inline(always)]
    pub(crate) fn find(self, bytes: &[u8], start: usize) -> usize {
        self.positions(bytes, start).next().unwrap_or(bytes.len())
    }

    /// A bit for each among the bytes of the block at `start`, unless that lies past the end.
    #[inline(always)]
    fn in_block(self, bytes: &[u8], start: usize) -> Option<u32> {
        let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
        Some(match (rest.first_chunk(), bytes.last_chunk()) {
            (Some(block), _) => self.test(block),
            (None, Some(overlapping)) => self.test(overlapping) >> (BLOCK_BYTES - rest.len()),
            (None, None) => rest.iter().rfold(0, |found, byte| {
                found << 1
                    | u32::from(
                        self.also.iter().fold(*byte <= self.up_to, |is, it| is | (it == byte)),
                    )
            }),
        })
    }

    #[inline(always)]
    fn test(self, block: &[u8; BLOCK_BYTES]) -> u32 {
        let block = u8x16::from_array(*block);
        let low = block.min(u8x16::splat(self.up_to)).simd_eq(block);
        self.also
            .iter()
            .fold(low, |found, byte| found | block.simd_eq(u8x16::splat(*byte)))
            .to_bitmask()
    }
}
