//! What a misspelled name was most likely meant to be.

const LEAST_SIMILARITY: f64 = 0.6;

/// To be put after a message. It is empty if no name is near.
pub(super) fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let given = given.to_lowercase();
    let similarity = |name: &str| match name.to_lowercase() {
        name if given.len() > 3 && (name.contains(&given) || (name.len() > 3 && given.contains(&name))) => {
            strsim::normalized_damerau_levenshtein(&given, &name).max(LEAST_SIMILARITY)
        }
        name => strsim::normalized_damerau_levenshtein(&given, &name),
    };
    let near = known.into_iter().map(|name| (similarity(name), name)).filter(|(it, _)| *it >= LEAST_SIMILARITY);
    near.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| format!("; did you mean \"{name}\"?")).unwrap_or_default()
}
