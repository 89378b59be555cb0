//! tshark, with our dissector, must read the model's capture as the operations that were posted,
//! and the golden datagrams with pieces, padding and a fragment.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools::{self, command};

/// Each field's values over the whole capture of the `capture` example.
const EXPECTED: [(&str, &str); 11] = [
    ("ferrule.request.opcode", "1,4,4,3,2,2"),
    ("ferrule.request.length", "7,8,8,4,4096,904"),
    ("ferrule.request.offset", "8,16,24,32,40,4136"),
    ("ferrule.request.beyond", "904"),
    ("ferrule.message.kind", "1,3"),
    ("ferrule.message.tag", "5,6"),
    ("ferrule.message.length", "5,100000"),
    ("ferrule.bulk.kind", "1,2"),
    ("ferrule.bulk.bytes", "8,100"),
    ("ferrule.malformed", ""),
    ("_ws.lua.error", ""),
];

/// The same for the `indexed` example.
const INDEXED: [(&str, &str); 5] = [
    ("ferrule.request.opcode", "3"),
    ("ferrule.request.length", "6"),
    ("ferrule.request.offset", "48"),
    ("ferrule.malformed", ""),
    ("_ws.lua.error", ""),
];

/// The same over those golden datagrams.
const GOLDEN: [(&str, &str); 7] = [
    ("ferrule.fragment.length", "104"),
    ("ferrule.fragment.index", "1"),
    ("ferrule.chunk.kind", "3,3,4"),
    ("ferrule.piece.frame_bytes", "32,32"),
    ("ferrule.piece.offset", "8,0"),
    ("ferrule.malformed", ""),
    ("_ws.lua.error", ""),
];

pub fn check(built: &Path) -> Result<()> {
    tools::install([("tshark", "tshark")])?;
    let folder = tempfile::tempdir()?;
    let run = |example: &str| {
        let capture = folder.path().join(example);
        tools::run(Command::new(built.join("examples").join(example)).arg(&capture))
            .map(|()| capture)
    };
    let (capture, indexed) = (run("capture")?, run("indexed")?);
    let golden = capture_golden(folder.path())?;
    let values = |capture: &Path, field: &str| -> Result<Vec<String>> {
        let tshark = format!(
            "tshark -n -X lua_script:firmware/wireshark/ferrule.lua -T fields -e {field} -r"
        );
        let printed = tools::read(command(&tshark).arg(capture))?;
        Ok(printed.split([',', '\n']).filter(|value| !value.is_empty()).map(Into::into).collect())
    };
    for (capture, fields) in [(&capture, &EXPECTED[..]), (&indexed, &INDEXED), (&golden, &GOLDEN)] {
        for &(field, expected) in fields {
            let found = values(capture, field)?.join(",");
            ensure!(found == expected, "tshark read {field} as `{found}`, not `{expected}`");
        }
    }
    let results = values(&capture, "ferrule.response.length")?;
    let bytes = results.iter().map(|length| length.parse::<u32>()).sum::<Result<u32, _>>()?;
    ensure!(bytes == 8 + 8 + 5000, "tshark read {bytes} bytes of results");
    eprintln!("dissector: ok");
    Ok(())
}

fn capture_golden(folder: &Path) -> Result<PathBuf> {
    let mut dump = String::new();
    for line in include_str!("../../../firmware/tests/transport/golden.txt").lines() {
        if let Some(("pieces" | "padding" | "last-fragment", hex)) = line.split_once(' ') {
            let bytes: Vec<_> = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]).collect();
            dump += &format!("000000 {}\n", bytes.join(" "));
        }
    }
    let (text, capture) = (folder.join("golden.txt"), folder.join("golden.pcap"));
    std::fs::write(&text, dump)?;
    tools::read(command("text2pcap -q -u 50000,50000").args([&text, &capture]))?;
    Ok(capture)
}
