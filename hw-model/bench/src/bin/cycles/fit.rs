//! Fits the values that a configuration file marks, so that the model gives the measured times.

use anyhow::Result;

const MARK: &str = " # fitted";
/// Each value is multiplied or divided by these, for as long as that helps.
const STEPS: [f64; 5] = [2.0, 1.4, 1.15, 1.05, 1.02];
const ROUNDS: usize = 12;

/// `text` with the value on line `index` multiplied by `factor`, if it is a marked one.
fn scaled(text: &str, index: usize, factor: f64) -> Option<String> {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    let (key, value) = lines[index].strip_suffix(MARK)?.split_once(" = ")?;
    let value = value.parse::<f64>().ok()? * factor;
    let decimals = if value < 100.0 { 4 } else { 0 };
    lines[index] = format!("{key} = {value:.decimals$}{MARK}");
    Some(lines.join("\n") + "\n")
}

/// `differences` gives the model's relative errors under a configuration.
pub fn fit(mut text: String, differences: impl Fn(&str) -> Result<Vec<f64>>) -> Result<String> {
    // A high power, since the worst one counts.
    let badness = |text: &str| -> Result<f64> {
        Ok(differences(text)?.iter().map(|difference| difference.ln_1p().powi(8)).sum())
    };
    let mut least = badness(&text)?;
    for step in STEPS {
        for _ in 0..ROUNDS {
            let before = least;
            for index in 0..text.lines().count() {
                for factor in [step, 1.0 / step] {
                    let Some(trial) = scaled(&text, index, factor) else { break };
                    let result = badness(&trial)?;
                    if result < least {
                        (text, least) = (trial, result);
                        break;
                    }
                }
            }
            if least == before {
                break;
            }
        }
    }
    Ok(text)
}
