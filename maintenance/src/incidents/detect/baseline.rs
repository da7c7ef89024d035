//! Whether one commit is out of line with those before it.

use icepilot_lake::{Method, Tally};
use icepilot_store::Symptom;

pub const LEAST_COMMITS: usize = 5;
/// How far beyond the largest or the smallest of the baseline a commit's size must be.
const SIZE_FACTOR: u64 = 4;
/// Differences of fewer rows are noise.
const LEAST_ROWS: u64 = 50;
const LEAST_NULLS: u64 = 10;
/// Standard errors.
const SIGNIFICANCE: f64 = 5.0;

/// `columns` are field ids with their names.
pub fn judge(commit: &Tally, baseline: &[&Tally], columns: &[(i32, &str)]) -> Option<(Symptom, String)> {
    if baseline.len() < LEAST_COMMITS {
        return None;
    }
    rows_lost(commit, baseline).or_else(|| null_spikes(commit, baseline, columns)).or_else(|| size(commit, baseline))
}

/// Those that write as it does.
pub fn peers<'t>(commit: &Tally, baseline: &[&'t Tally]) -> Vec<&'t Tally> {
    let style = |it: &Tally| (it.method, it.replaces_all());
    baseline.iter().copied().filter(|other| style(other) == style(commit)).collect()
}

fn rows_lost(commit: &Tally, baseline: &[&Tally]) -> Option<(Symptom, String)> {
    let lost = Tally::lost_rows;
    let share = |it: &Tally| lost(it) as f64 / it.rows_before.max(1) as f64;
    let is_usual = baseline.iter().any(|other| share(other) > 0.25);
    (share(commit) > 0.5 && lost(commit) >= LEAST_ROWS && !is_usual).then(|| {
        let rows_before = commit.rows_before;
        (Symptom::RowsLost { rows_before }, format!("a commit took away {} of {rows_before} rows", lost(commit)))
    })
}

fn null_spikes(commit: &Tally, baseline: &[&Tally], columns: &[(i32, &str)]) -> Option<(Symptom, String)> {
    // The rows that an update writes are picked by its condition, and what they were before can't be seen.
    let baseline = if commit.method == Method::Delta { peers(commit, baseline) } else { baseline.to_vec() };
    let spike = |(id, name): &(i32, &str)| {
        let counted = |it: &&Tally| Some((it.nulls.get(id)?.added, it.added_rows)).filter(|(_, rows)| *rows > 0);
        let (nulls, earlier) = (commit.nulls.get(id)?, baseline.iter().filter_map(counted).collect::<Vec<_>>());
        let ratio = |(nulls, rows): (u64, u64)| nulls as f64 / rows as f64;
        let ratios = || earlier.iter().copied().map(ratio);
        let (least, most) = (ratios().reduce(f64::min)?, ratios().reduce(f64::max)?);
        let (own, usual) =
            ((nulls.added, commit.added_rows), earlier.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1)));
        // A file that is copied brings its old nulls along.
        let new_rows = commit.added_rows.saturating_sub(commit.removed_rows) as f64;
        let excess = nulls.added as f64 - nulls.removed as f64 - most * new_rows;
        let pooled = ratio((own.0 + usual.0, own.1 + usual.1));
        let error = (pooled * (1.0 - pooled) * (1.0 / own.1 as f64 + 1.0 / usual.1 as f64)).sqrt();
        let is_spike = earlier.len() >= LEAST_COMMITS
            && nulls.added >= LEAST_NULLS
            && ratio(own) - most >= (most - least).clamp(0.1, 0.3)
            && excess >= 0.1 * own.1 as f64
            && ratio(own) - ratio(usual) >= SIGNIFICANCE * error;
        is_spike.then(|| format!("\"{name}\" is {:.0}% null, against {:.0}%", 100.0 * ratio(own), 100.0 * ratio(usual)))
    };
    let spikes = columns.iter().filter_map(spike).reduce(|all, next| format!("{all}; {next}"))?;
    Some((Symptom::NullSpike, format!("in a commit of {} rows, {spikes}", commit.added_rows)))
}

/// An edit is as large as its condition makes it, so only whole loads are compared.
fn size(commit: &Tally, baseline: &[&Tally]) -> Option<(Symptom, String)> {
    let sizes: Vec<_> = peers(commit, baseline).iter().map(|it| it.added_rows).collect();
    let (least, most, rows) = (*sizes.iter().min()?, *sizes.iter().max()?, commit.added_rows);
    let symptom = match commit.method == Method::Append || commit.replaces_all() {
        true if sizes.len() < LEAST_COMMITS => return None,
        true if rows > most.saturating_mul(SIZE_FACTOR) && rows - most >= LEAST_ROWS => Symptom::VolumeSurge,
        true if rows < least / SIZE_FACTOR && least - rows >= LEAST_ROWS => Symptom::VolumeDrop,
        _ => return None,
    };
    Some((symptom, format!("a commit brought {rows} rows, against {least} to {most}")))
}

#[cfg(test)]
mod tests {
    use icepilot_lake::Nulls;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Rows and nulls, added and then removed, on a table of 5,000.
    fn tally(method: Method, [added_rows, added, removed_rows, removed]: [u64; 4]) -> Tally {
        Tally { method, rows_before: 5000, added_rows, removed_rows, nulls: [(1, Nulls { added, removed })].into() }
    }

    fn verdict(commit: &Tally, baseline: &[Tally]) -> &'static str {
        judge(commit, &Vec::from_iter(baseline), &[(1, "a")]).map_or("fine", |(symptom, _)| symptom.into())
    }

    #[test]
    fn commits_are_judged_by_their_own_tables_past() {
        use Method::*;
        for (usual_nulls, method, counts, expected) in [
            (0, Append, [1000, 0, 0, 0], "fine"),
            (0, Append, [1000, 150, 0, 0], "null_spike"),
            (0, Append, [1000, 30, 0, 0], "fine"),
            (400, Append, [1000, 440, 0, 0], "fine"),
            (400, Append, [1000, 900, 0, 0], "null_spike"),
            (1000, Append, [1000, 1000, 0, 0], "fine"),
            (0, Append, [3000, 0, 0, 0], "fine"),
            (0, Append, [5000, 0, 0, 0], "volume_surge"),
            (0, Append, [300, 0, 0, 0], "fine"),
            (0, Append, [3, 3, 0, 0], "volume_drop"),
            (0, Overwrite, [990, 990, 1000, 1000], "fine"),
            (0, Overwrite, [1000, 1000, 1000, 0], "null_spike"),
            (0, Delta, [500, 500, 500, 0], "fine"),
            (0, Overwrite, [0, 0, 2000, 0], "fine"),
            (0, Overwrite, [100, 0, 5000, 0], "rows_lost"),
            (0, Delta, [0, 0, 4000, 0], "rows_lost"),
        ] {
            let baseline = vec![tally(Append, [1000, usual_nulls, 0, 0]); LEAST_COMMITS];
            assert_eq!(verdict(&tally(method, counts), &baseline), expected, "{usual_nulls} {method} {counts:?}");
            assert_eq!(verdict(&tally(method, counts), &baseline[1..]), "fine");
        }
    }

    #[test]
    fn chance_alone_makes_no_incident() {
        for seed in 0..2000 {
            let mut random = StdRng::seed_from_u64(seed);
            let (size, null_share) = (random.random_range(2..400u64), random.random_range(0.0..1.0));
            let mut commit = || {
                let rows = random.random_range(size..=3 * size);
                tally(Method::Append, [rows, (0..rows).filter(|_| random.random_bool(null_share)).count() as u64, 0, 0])
            };
            let baseline: Vec<_> = (0..LEAST_COMMITS).map(|_| commit()).collect();
            assert_eq!(verdict(&commit(), &baseline), "fine", "seed {seed}");
        }
    }
}
