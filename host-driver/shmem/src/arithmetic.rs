//! The arithmetic of reductions.

/// `c/long_double.c` numbers the first four alike.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Operator {
    Max,
    Min,
    Sum,
    Product,
    And,
    Or,
    Xor,
}

pub trait Number: Copy {
    /// The calls that are exported use only the operators that a type has.
    fn combine(self, operator: Operator, right: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn combine(self, operator: Operator, right: Self) -> Self {
                match operator {
                    Operator::Max => self.max(right),
                    Operator::Min => self.min(right),
                    Operator::Sum => self.wrapping_add(right),
                    Operator::Product => self.wrapping_mul(right),
                    Operator::And => self & right,
                    Operator::Or => self | right,
                    Operator::Xor => self ^ right,
                }
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn combine(self, operator: Operator, right: Self) -> Self {
                match operator {
                    Operator::Max => self.max(right),
                    Operator::Min => self.min(right),
                    Operator::Sum => self + right,
                    _ => self * right,
                }
            }
        }

        /// A complex number.
        impl Number for [$type; 2] {
            #[inline(always)]
            fn combine(self, operator: Operator, [c, d]: Self) -> Self {
                let [a, b] = self;
                if matches!(operator, Operator::Sum) { [a + c, b + d] } else { [a * c - b * d, a * d + b * c] }
            }
        }
    )*};
}
floats!(f32, f64);

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

impl Number for LongDouble {
    fn combine(mut self, operator: Operator, right: Self) -> Self {
        unsafe extern "C" {
            safe fn ferrule_wide_combine(
                operator: Operator,
                left: &mut LongDouble,
                right: &LongDouble,
            );
        }
        ferrule_wide_combine(operator, &mut self, &right);
        self
    }
}

/// An operator on arrays of one type.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub width: usize,
    operator: Operator,
    run: unsafe fn(Operator, *mut u8, *const u8, usize),
}

pub const fn kernel<T: Number>(operator: Operator) -> Kernel {
    unsafe fn run<T: Number>(operator: Operator, left: *mut u8, right: *const u8, count: usize) {
        // SAFETY: the promise made to `combine`.
        let (left, right) = unsafe {
            (
                std::slice::from_raw_parts_mut(left.cast::<T>(), count),
                std::slice::from_raw_parts(right.cast::<T>(), count),
            )
        };
        left.iter_mut().zip(right).for_each(|(left, &right)| *left = left.combine(operator, right));
    }
    Kernel { width: size_of::<T>(), operator, run: run::<T> }
}

impl Kernel {
    /// # Safety
    /// Both are `count` aligned elements, and are apart.
    pub unsafe fn combine(self, left: *mut u8, right: *const u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.run)(self.operator, left, right, count) }
    }
}
