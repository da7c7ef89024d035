//! How alike two fields' names are.

use crate::json::{EACH, Path};

/// Many unrelated names share these.
const COMMON_WORDS: [&str; 17] = [
    "id", "at", "is", "of", "the", "a", "in", "to", "on", "by", "who", "name", "date", "type", "time", "cents", "count",
];
const LEAST_SIMILARITY: f64 = 0.88;

/// Whether they differ only in style or nesting, as `customerId`, `customer.id` and `data.customer_id` do.
pub fn are_same(a: &Path, b: &Path) -> bool {
    let spellings = |path: &Path| [words(path.name()).concat(), all_words(path).concat()];
    spellings(a).iter().any(|own| !own.is_empty() && spellings(b).contains(own))
}

pub fn are_similar(a: &Path, b: &Path) -> bool {
    share_a_word(a, &all_words(b))
        || strsim::jaro_winkler(&words(a.name()).concat(), &words(b.name()).concat()) >= LEAST_SIMILARITY
}

pub fn is_described_by(path: &Path, description: &str) -> bool {
    share_a_word(path, &words(description))
}

pub fn says_cents(text: &str) -> bool {
    words(text).iter().any(|word| ["cents", "cent", "pence", "pennies"].contains(&&**word))
}

fn share_a_word(path: &Path, others: &[String]) -> bool {
    all_words(path).iter().any(|word| !COMMON_WORDS.contains(&&**word) && others.contains(word))
}

fn all_words(path: &Path) -> Vec<String> {
    path.0.iter().filter(|name| *name != EACH).flat_map(|name| words(name)).collect()
}

/// In lower case.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for character in text.chars() {
        spaced.extend((last.is_lowercase() && character.is_uppercase()).then_some(' '));
        spaced.push(character);
        last = character;
    }
    spaced.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}
