//! The rows of the profiler's figures, and their ratios.

use anyhow::Result;

/// What, the figure, its target, and whether that is met.
pub type Row = (String, String, &'static str, bool);

/// The median of the pairs' ratios, and that in words with its range.
pub fn ratio(rounds: u64, mut pair: impl FnMut() -> Result<[f64; 2]>) -> Result<(f64, String)> {
    let mut pairs = (0..rounds).map(|_| pair()).collect::<Result<Vec<_>>>()?;
    let of = |[over, under]: [f64; 2]| over / under;
    pairs.sort_by(|&one, &other| of(one).total_cmp(&of(other)));
    let (least, middle, most) = (of(pairs[0]), pairs[pairs.len() / 2], of(pairs[pairs.len() - 1]));
    let words =
        format!("{:.2} ({least:.2}–{most:.2}): {:.3} over {:.3}", of(middle), middle[0], middle[1]);
    Ok((of(middle), words))
}
