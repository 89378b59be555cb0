//! What the tests of the whole of Ferrule share.
