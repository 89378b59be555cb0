//! The specification's environment variables.

/// `SHMEM_VENDOR_STRING`.
pub const NAME: &str = "Ferrule";
pub const VERSION: (i32, i32) = (1, 6);

const HELP: &str = "\
SHMEM_VERSION         if set, print the library's version at the start
SHMEM_INFO            if set, print this
SHMEM_SYMMETRIC_SIZE  the most that each PE's heap holds, as 512m or 1.5g; by default no limit
SHMEM_DEBUG           if set, say how each PE reaches its peers, and when its heap grows";

/// The variable that is set under its name or its deprecated one, with its value.
fn read(name: &str) -> Option<(String, String)> {
    ["SHMEM_", "SMA_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{name}");
        std::env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
    })
}

pub fn debug(line: impl std::fmt::Display) {
    if read("DEBUG").is_some() {
        ferrule::process::say(line);
    }
}

/// Prints what `SHMEM_VERSION` and `SHMEM_INFO` ask for.
pub fn introduce() {
    if read("VERSION").or(read("INFO")).is_some() {
        println!("{NAME} {}, OpenSHMEM {}.{}", env!("CARGO_PKG_VERSION"), VERSION.0, VERSION.1);
    }
    if read("INFO").is_some() {
        println!("{HELP}");
    }
}

pub fn heap_bytes() -> Result<Option<usize>, String> {
    let set = read("SYMMETRIC_SIZE").filter(|(_, text)| !text.trim().is_empty());
    let parse = |(name, text): (String, String)| {
        size(&text).ok_or(format!("{name} is {text:?}; set it to a size such as 512m or 1.5g"))
    };
    set.map(parse).transpose()
}

/// The specification has its own rules: fractions round up, and only one letter counts.
fn size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(['k', 'm', 'g', 't']).unwrap_or(text.len()));
    let shift = unit.chars().next().and_then(|unit| " kmgt".find(unit)).unwrap_or(0) * 10;
    let bytes = number.trim().parse::<f64>().ok()? * (1_u64 << shift) as f64;
    (0.0..=isize::MAX as f64).contains(&bytes).then(|| bytes.ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let sizes = ["20m", "3.1M", "20kk", ".5m", " 2 GiB\r", "1e3", "0"].map(size);
        assert_eq!(sizes, [20 << 20, 3_250_586, 20 << 10, 1 << 19, 2 << 30, 1000, 0].map(Some));
        assert_eq!(["-1", "m", "12x", "1,5g", "nan", "1e30"].map(size), [None; 6]);
    }
}
