//! The two ways for a client to show that it has a password without sending it.

use ring::digest::{self, Algorithm, Digest};
use subtle::ConstantTimeEq;

/// Has no zero byte, since clients read it as a C string.
#[derive(Clone, Copy)]
pub struct Nonce(pub [u8; 20]);

impl Nonce {
    pub fn random() -> Self {
        Self(std::array::from_fn(|_| rand::random_range(b'!'..=b'~')))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plugin {
    Native,
    /// Only its fast path. The other one has the client send the password itself, which the server already has.
    CachingSha2,
}

impl Plugin {
    pub fn named(name: &[u8]) -> Option<Self> {
        [Self::Native, Self::CachingSha2].into_iter().find(|plugin| plugin.name() == name)
    }

    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Native => b"mysql_native_password",
            Self::CachingSha2 => b"caching_sha2_password",
        }
    }

    pub fn accepts(self, proof: &[u8], password: &str, Nonce(nonce): &Nonce) -> bool {
        let hash = |parts: &[&[u8]]| -> Digest { digest::digest(self.algorithm(), &parts.concat()) };
        let once = hash(&[password.as_bytes()]);
        let twice = hash(&[once.as_ref()]);
        let pad = match self {
            Self::Native => hash(&[nonce, twice.as_ref()]),
            Self::CachingSha2 => hash(&[twice.as_ref(), nonce]),
        };
        let expected: Vec<_> = once.as_ref().iter().zip(pad.as_ref()).map(|(a, b)| a ^ b).collect();
        bool::from(expected.ct_eq(proof)) || (password.is_empty() && is_blank(proof))
    }

    fn algorithm(self) -> &'static Algorithm {
        match self {
            Self::Native => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::CachingSha2 => &digest::SHA256,
        }
    }
}

/// What a client without a password sends.
pub fn is_blank(proof: &[u8]) -> bool {
    matches!(proof, [] | [0])
}
