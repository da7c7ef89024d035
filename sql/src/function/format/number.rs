//! `to_char` of numbers.

use icepilot_types::{QueryError, SqlState};

use super::{take_keyword, take_literal};
use crate::error::unsupported;
use crate::function::number::divide_rounded;

/// PostgreSQL drops the decimals of a double beyond this many digits.
const DOUBLE_DIGITS: usize = 15;

enum Item {
    /// `9`, or `0`, which shows a zero before or after the others.
    Digit {
        is_kept: bool,
    },
    Point,
    Comma,
    /// `S` before the digits, which stays next to the first that is shown.
    AnchoredSign,
    /// `MI`, `SG`, or `S` at the end, with what it shows of a positive number.
    Sign(char),
    Literal(String),
}

pub(super) struct NumberTemplate {
    items: Vec<Item>,
    /// The digits before and after the point.
    whole: usize,
    decimals: usize,
    /// Not with `FM`.
    is_padded: bool,
}

impl NumberTemplate {
    pub fn parse(written: &str) -> Result<Self, QueryError> {
        let (mut template, mut rest) = (Self { items: Vec::new(), whole: 0, decimals: 0, is_padded: true }, written);
        let (mut points, mut signs) = (0, 0);
        let refused = || unsupported(format_args!("the number template \"{written}\""));
        while !rest.is_empty() {
            let keywords = "9 0 . D , G FM MI SG SP S B C EEEE L PL PR RN TH V";
            let item = match keywords.split(' ').find(|keyword| take_keyword(&mut rest, keyword)) {
                Some(digit @ ("9" | "0")) => Item::Digit { is_kept: digit == "0" },
                Some("." | "D") => Item::Point,
                Some("," | "G") if points == 0 => Item::Comma,
                Some("MI") => Item::Sign(' '),
                Some("SG") => Item::Sign('+'),
                Some("S") if template.whole + points == 0 => Item::AnchoredSign,
                Some("S")
                    if rest.is_empty()
                        && template.is_padded
                        && matches!(template.items.last(), Some(Item::Digit { .. })) =>
                {
                    Item::Sign('+')
                }
                Some("FM") => {
                    template.is_padded = false;
                    continue;
                }
                Some(_) => return Err(refused()),
                None => Item::Literal(take_literal(&mut rest)),
            };
            match item {
                Item::Digit { .. } if points == 0 => template.whole += 1,
                Item::Digit { .. } => template.decimals += 1,
                Item::Point => points += 1,
                Item::AnchoredSign | Item::Sign(_) => signs += 1,
                Item::Comma | Item::Literal(_) => {}
            }
            template.items.push(item);
        }
        if points > 1 {
            return Err(SqlState::SyntaxError.error("multiple decimal points"));
        }
        if signs > 1 || template.whole == 0 || points == 1 && template.decimals == 0 {
            return Err(refused());
        }
        Ok(template)
    }

    pub fn numeric(&self, unscaled: i128, scale: u8) -> String {
        let kept = self.decimals.min(scale.into());
        let rounded = divide_rounded(unscaled, 10_i128.pow(u32::from(scale) - kept as u32));
        let digits = format!("{:01$}", rounded.unsigned_abs(), kept + 1) + &"0".repeat(self.decimals - kept);
        let (whole, decimals) = digits.split_at(digits.len() - self.decimals);
        self.write(rounded < 0, whole, decimals)
    }

    pub fn double(&self, value: f64) -> Result<String, QueryError> {
        let digits = format!("{:.*}", self.decimals.min(DOUBLE_DIGITS), value.abs());
        if !value.is_finite() || format!("{:.0}", value.abs()).len() + self.decimals > DOUBLE_DIGITS {
            return Err(unsupported(format_args!("to_char of a float with over {DOUBLE_DIGITS} digits")));
        }
        let (whole, decimals) = digits.split_once('.').unwrap_or((&digits, ""));
        Ok(self.write(value.is_sign_negative(), whole, decimals))
    }

    fn write(&self, is_negative: bool, whole: &str, decimals: &str) -> String {
        let has = |test: fn(&Item) -> bool| self.items.iter().any(test);
        let shown = |character: char| (self.is_padded || character != ' ').then_some(character);
        let mut leading_sign = match is_negative {
            _ if has(|item| matches!(item, Item::Sign(_))) => None,
            true => Some('-'),
            false => shown(if has(|item| matches!(item, Item::AnchoredSign)) { '+' } else { ' ' }),
        };
        let (mut digits, mut text, mut has_begun) = (self.digits(whole, decimals).into_iter(), String::new(), false);
        for item in &self.items {
            let character = match item {
                Item::Digit { .. } => digits.next().unwrap_or(' '),
                Item::Point => '.',
                Item::Comma if has_begun => ',',
                Item::Comma => ' ',
                Item::Sign(positive) => {
                    text.extend(shown(if is_negative { '-' } else { *positive }));
                    continue;
                }
                Item::Literal(literal) => {
                    text += literal;
                    continue;
                }
                Item::AnchoredSign => continue,
            };
            has_begun |= character != ' ';
            text.extend(leading_sign.take_if(|_| has_begun).into_iter().chain(shown(character)));
        }
        text
    }

    /// What each digit of the template shows, with a space for none.
    fn digits(&self, whole: &str, decimals: &str) -> Vec<char> {
        if whole.len() > self.whole {
            return vec!['#'; self.whole + self.decimals];
        }
        let kept =
            self.items.iter().filter_map(|item| if let Item::Digit { is_kept } = item { Some(*is_kept) } else { None });
        let kept: Vec<_> = kept.collect();
        let first_kept = kept[..self.whole].iter().position(|is_kept| *is_kept);
        let kept_decimals = kept[self.whole..].iter().rposition(|is_kept| *is_kept).map_or(0, |last| last + 1);
        let significant = decimals.trim_end_matches('0').len().max(kept_decimals);
        let decimals = if self.is_padded { decimals } else { &decimals[..significant] };
        let whole = if whole == "0" && first_kept.is_none() && !decimals.is_empty() { "" } else { whole };
        let lead = |position| if first_kept.is_some_and(|first| first <= position) { '0' } else { ' ' };
        (0..self.whole - whole.len()).map(lead).chain(whole.chars()).chain(decimals.chars()).collect()
    }
}
