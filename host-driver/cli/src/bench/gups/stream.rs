//! HPC Challenge's stream of updates. Its n-th value is x^n in the polynomials over GF(2), modulo
//! x^64 + x^2 + x + 1, so any position can be reached by repeated squaring.

/// What x^64 reduces to.
const REDUCTION: u64 = 0b111;

/// Yields the values after its position, without end.
#[derive(Clone)]
pub struct Stream(u64);

impl Stream {
    /// The stream with its first `count` values already taken.
    pub fn skipping(count: u64) -> Self {
        let square_and_step = |power, bit: u32| {
            let squared = product(power, power);
            if count >> bit & 1 == 1 { times_x(squared) } else { squared }
        };
        Self((0..u64::BITS).rev().fold(1, square_and_step))
    }

    #[inline]
    pub fn draw(&mut self) -> u64 {
        self.0 = times_x(self.0);
        self.0
    }
}

#[inline]
fn times_x(value: u64) -> u64 {
    (value << 1) ^ if value >> 63 == 1 { REDUCTION } else { 0 }
}

fn product(left: u64, right: u64) -> u64 {
    (0..u64::BITS).rev().fold(0, |sum, bit| times_x(sum) ^ ((right >> bit & 1) * left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_agrees_with_stepping() {
        let mut stepped = Stream::skipping(0);
        for count in 0..1 << 22 {
            let value = stepped.draw();
            if count < 1000 || count % 4099 == 0 {
                assert_eq!(Stream::skipping(count).draw(), value, "after {count}");
            }
        }
    }

    #[test]
    fn it_is_the_published_generator() {
        assert_eq!([0, 62, 63].map(|count| Stream::skipping(count).draw()), [2, 1 << 63, 7]);
        // The period that HPC Challenge states.
        assert_eq!(Stream::skipping(1_317_624_576_693_539_401).0, 1);
    }
}
