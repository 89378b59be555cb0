//! From call stacks to the program's own source lines.

use std::borrow::Cow;
use std::path::Path;

use addr2line::Loader;
use addr2line::gimli::Reader;
use ferrule_trace::{Frame, Module, Site};
use rustc_hash::FxHashMap;

use crate::place::{Place, readable};
use crate::variables::Variables;
use crate::wrappers::is_wrapper;

/// Parts of the paths of sources that are not the program's own.
const LIBRARY_SOURCES: [&str; 11] = [
    crate::runtime::FOLDER,
    "/usr/include/",
    "/lib/gcc/",
    "/include/c++/",
    "/rustc/",
    "/rustlib/src/",
    "/registry/src/",
    "host-driver/src/",
    "host-driver/core/",
    "host-driver/mpi/",
    "host-driver/shmem/",
];
/// How the names of such functions start, for code that has no debug information.
const LIBRARY_FUNCTIONS: [&str; 5] = ["ferrule::", "ferrule_core::", "core::", "alloc::", "std::"];
/// How the file names of MPI's libraries start, wherever they are installed.
const LIBRARY_MODULES: [&str; 6] =
    ["libferrule", "libfabric", "libmpi", "libopen-", "liboshmem", "mca_"];

/// What an analysis counts by: a place, and the named region that it ran in, if any.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Spot {
    pub region: Option<String>,
    pub place: Place,
}

/// Numbers the spots of all traces.
#[derive(Default)]
pub(crate) struct Spots {
    pub spots: Vec<Spot>,
    pub warnings: Vec<String>,
    /// Whether a wrapper's calls count for its caller.
    pub skips_wrappers: bool,
    numbers: FxHashMap<Spot, u32>,
    loaders: FxHashMap<Module, Option<Loader>>,
}

impl Spots {
    pub fn number(&mut self, site: &Site, modules: &[Module]) -> u32 {
        let module = |frame: &Frame| &modules[frame.module as usize];
        let mut frames = site.frames.iter().filter(|frame| !is_library(&module(frame).path));
        // A thread's first function may look like a wrapper.
        let own = [true, false].into_iter().skip((!self.skips_wrappers).into()).find_map(|skips| {
            frames.clone().find_map(|frame| self.own_place(module(frame), frame.address, skips))
        });
        let own =
            own.or_else(|| self.installed_caller(site, modules).filter(|_| self.skips_wrappers));
        let place = own.unwrap_or_else(|| {
            let frame = frames.next().or(site.frames.first());
            frame.map(|frame| by_address(module(frame), frame.address)).unwrap_or_default()
        });
        let spot =
            Spot { region: Some(site.region.clone()).filter(|name| !name.is_empty()), place };
        *self.numbers.entry(spot).or_insert_with_key(|spot| {
            self.spots.push(spot.clone());
            self.spots.len() as u32 - 1
        })
    }

    /// The function that has called MPI, in a program whose code is a system's library.
    fn installed_caller(&mut self, site: &Site, modules: &[Module]) -> Option<Place> {
        let module = |frame: &Frame| &modules[frame.module as usize];
        let last = site.frames.iter().rposition(|it| is_communication(&module(it).path))?;
        let frame = site.frames.get(last + 1).filter(|it| is_library(&module(it).path))?;
        let loader = self.loaders.entry(module(frame).clone());
        let loader = loader.or_insert_with(|| load(module(frame)).ok()).as_ref()?;
        Some(Place {
            function: Some(readable(loader.find_symbol(frame.address)?)),
            ..Place::default()
        })
    }

    /// The innermost function at `address`, inlined or not, that is the program's own.
    fn own_place(&mut self, module: &Module, address: u64, skips_wrappers: bool) -> Option<Place> {
        let (path, loader) = (module.path.display(), self.loader(module)?);
        let (mut frames, mut has_source) = (loader.find_frames(address).ok()?, false);
        while let Ok(Some(frame)) = frames.next() {
            has_source |= frame.location.as_ref().is_some_and(|at| at.file.is_some());
            if let Some(place) = own_line(&frame, loader, address)
                && !(skips_wrappers && is_wrapper(&place))
            {
                return Some(place);
            }
        }
        drop(frames);
        let function = readable(loader.find_symbol(address).filter(|_| !has_source)?);
        if LIBRARY_FUNCTIONS.iter().any(|start| function.trim_start_matches('<').starts_with(start))
        {
            return None;
        }
        let warning =
            format!("{path} has code without source lines; build it with debug information");
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
        Some(Place { function: Some(function), ..Place::default() })
    }

    /// The program's own lines in the call stack of `site`, innermost first.
    pub fn own_lines(&mut self, site: &Site, modules: &[Module]) -> Vec<Place> {
        let mut places = Vec::new();
        for &Frame { module, address } in &site.frames {
            let module = &modules[module as usize];
            let loader = (!is_library(&module.path)).then(|| self.loader(module)).flatten();
            let Some(Ok(mut frames)) = loader.map(|it| it.find_frames(address)) else { continue };
            while let Ok(Some(frame)) = frames.next() {
                places.extend(loader.and_then(|loader| own_line(&frame, loader, address)));
            }
        }
        places
    }

    /// The variables of a module that is the program's own.
    pub fn variables(&mut self, module: &Module) -> Variables {
        let is_own = !is_library(&module.path) && self.loader(module).is_some();
        is_own.then(|| Variables::read(&module.path)).flatten().unwrap_or_default()
    }

    fn loader(&mut self, module: &Module) -> Option<&Loader> {
        let path = module.path.display();
        let loader = self.loaders.entry(module.clone()).or_insert_with(|| {
            let warn = |why| self.warnings.push(format!("no source lines for {path}: {why}"));
            load(module).map_err(warn).ok()
        });
        loader.as_ref()
    }
}

fn own_line<R: Reader>(
    frame: &addr2line::Frame<R>,
    loader: &Loader,
    address: u64,
) -> Option<Place> {
    let (file, line) = frame.location.as_ref().and_then(|at| Some((at.file?, at.line)))?;
    let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
    (!LIBRARY_SOURCES.iter().any(|part| file.contains(part))).then(|| {
        let function = name.as_deref().or(loader.find_symbol(address)).map(readable);
        Place { file: Some(file.into()), line, function }
    })
}

fn load(module: &Module) -> Result<Loader, String> {
    if Module::at(module.path.clone()).map_err(|error| error.to_string())? != *module {
        return Err("it has changed since it was recorded; record again".into());
    }
    Loader::new(&module.path).map_err(|error| error.to_string())
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn is_library(path: &Path) -> bool {
    ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().any(|folder| path.starts_with(folder))
        || is_communication(path)
}

fn is_communication(path: &Path) -> bool {
    LIBRARY_MODULES.iter().any(|start| file_name(path).starts_with(start))
}

fn by_address(module: &Module, address: u64) -> Place {
    Place {
        function: Some(format!("{}+{address:#x}", file_name(&module.path))),
        ..Place::default()
    }
}
