//! The few statistics that timing, training and reporting share. Each gives NaN for no values.

/// The arithmetic mean.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The population standard deviation.
pub fn deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    (values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
}

/// The middle value, or the mean of the two in the middle.
pub fn median(values: &[f64]) -> f64 {
    let sorted = sorted(values);
    match sorted.len() {
        0 => f64::NAN,
        count => (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0,
    }
}

/// The least of the values that this share of them, from 0 to 1, does not exceed.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let sorted = sorted(values);
    sorted.get(((share * sorted.len() as f64).ceil() as usize).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// The standard error of the median, from the median absolute deviation, so that outliers do not inflate it.
pub fn median_error(values: &[f64]) -> f64 {
    // 1.4826 turns the deviation into a normal sigma, and a median scatters 1.2533 times as much as a mean.
    let centre = median(values);
    let distances: Vec<f64> = values.iter().map(|value| (value - centre).abs()).collect();
    1.4826 * 1.2533 * median(&distances) / (values.len() as f64).sqrt()
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_and_its_error_ignore_an_outlier() {
        assert_eq!(median(&[4.0, 1.0, 900.0, 2.0]), 3.0);
        assert_eq!(median_error(&[1.0, 2.0, 3.0, 4.0, 5.0]), median_error(&[1.0, 2.0, 3.0, 4.0, 900.0]));
    }
}
