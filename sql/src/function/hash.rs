//! The `hash` mask: HMAC-SHA-256 of a value's text. Without the key, guessing values confirms nothing.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use icepilot_types::{QueryError, Type};
use ring::{digest, hmac};

use crate::error::ForClient;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct HashKey([u8; 32]);

impl HashKey {
    pub fn derive(secret: &[u8]) -> Self {
        let mut key = [0; 32];
        key.copy_from_slice(digest::digest(&digest::SHA256, secret).as_ref());
        Self(key)
    }

    /// How many leading hexadecimal digits of the hash make a value of `ty`, if it can hold a hash.
    pub fn digits_for(ty: &Type) -> Option<usize> {
        match ty {
            Type::Text => Some(64),
            Type::Int8 => Some(15),
            Type::Int4 => Some(7),
            _ => None,
        }
    }

    /// HMAC's inner and outer pads (RFC 2104), for an engine that has only SHA-256. They are as secret as the key.
    pub fn pads(&self) -> [[u8; 64]; 2] {
        [0x36, 0x5c].map(|pad| std::array::from_fn(|at| self.0.get(at).unwrap_or(&0) ^ pad))
    }

    pub(super) fn hash(&self, values: &ArrayRef, ty: &Type) -> Result<ArrayRef, QueryError> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        let texts = cast(values, &DataType::Utf8).for_client()?;
        let hashes = texts.as_string::<i32>().iter().map(|text| Some(hex::encode(hmac::sign(&key, text?.as_bytes()))));
        match Self::digits_for(ty).filter(|_| ty.is_integer()) {
            Some(digits) => {
                let numbers: Int64Array = hashes.map(|hash| i64::from_str_radix(&hash?[..digits], 16).ok()).collect();
                cast(&numbers, &ty.to_arrow()).for_client()
            }
            None => Ok(Arc::new(hashes.collect::<StringArray>())),
        }
    }
}

impl fmt::Debug for HashKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("key")
    }
}
