/* Where in the program a thread is: its instruction, its callers and its named region. The callers
 * let an access inside a library's header count for the program's own line. */

enum { CALLS = 256, CALLERS = 12, REGIONS = 16, NAME_BYTES = 128, MAX_MODULES = 1024, HOLDS = 16 };
/* Recursion makes call stacks without end. Past this many sites, new ones have no callers. */
enum { SITES_WITH_CALLERS = 1 << 16, SITE_SLOTS = 2 * MAX_SITES };

struct region {
    uint64_t hash;
    char name[NAME_BYTES];
};

struct regions {
    size_t depth;
    struct region nested[REGIONS];
};

static _Thread_local struct {
    /* One more than its number, or zero before it has one. */
    uint32_t ordinal;
    /* It holds the lock or wants it, so a signal handler's accesses go unrecorded. */
    volatile bool busy;
    /* A ring of return addresses, and a hash of the newest, or zero if that is out of date. */
    size_t depth;
    uintptr_t calls[CALLS];
    uint64_t callers_hash;
    struct regions regions;
    /* The locks that it holds, the last that it took, and the last that it used with a condition. */
    struct hold { const volatile void *lock; enum kind kind; } holds[HOLDS];
    size_t held;
    const volatile void *last_lock, *monitor;
    /* The word that it last changed from zero in one step, as one takes a spin lock. */
    const volatile void *claimed;
    /* The last stretch of recording that it took part in, and its events in the gaps. */
    uint32_t burst, skipped;
} self;

/* The first thread's, which count for every thread that is in none of its own. */
static struct regions first_regions;

static struct {
    struct slot { uint64_t hash; uint32_t site; } *slots;
    uint32_t count, modules, mapped;
    uintptr_t module_bases[MAX_MODULES];
    uint64_t module_hashes[MAX_MODULES];
} sites;

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static uint64_t hash_text(const char *text) {
    uint64_t hash = 1;
    while (*text)
        hash = mix(hash, (uint8_t)*text++);
    return hash;
}

static bool start_sites(void) {
    size_t bytes = SITE_SLOTS * sizeof *sites.slots;
    if (sites.slots)
        munmap(sites.slots, bytes);
    sites.slots = __real_mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sites.count = sites.modules = sites.mapped = 0;
    return sites.slots != MAP_FAILED;
}

struct frame {
    uintptr_t address;
    uint32_t module;
};

static void put_module(const char *name) {
    static char path[PATH_MAX];
    struct stat file = {0};
    if (!realpath(name, path) || stat(path, &file))
        snprintf(path, sizeof path, "%s", name);
    put_byte(MODULE);
    put_text(path);
    put_number((uint64_t)file.st_size);
    put_number((uint64_t)file.st_mtim.tv_sec * 1000000000 + (uint64_t)file.st_mtim.tv_nsec);
    end_record();
}

/* If the frame's address is in this module, makes it an address in the module's file. */
static int locate(struct dl_phdr_info *module, size_t size, void *argument) {
    (void)size;
    struct frame *frame = argument;
    uintptr_t address = frame->address - module->dlpi_addr;
    const ElfW(Phdr) *segment = module->dlpi_phdr, *end = segment + module->dlpi_phnum;
    while (segment < end && !(segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz))
        segment++;
    if (segment == end || sites.modules == MAX_MODULES)
        return 0;
    uint64_t hash = sites.module_hashes[sites.modules] = hash_text(module->dlpi_name);
    *frame = (struct frame){address, 0};
    while (sites.module_hashes[frame->module] != hash)
        frame->module++;
    if (frame->module == sites.modules) {
        sites.module_bases[sites.modules++] = module->dlpi_addr;
        put_module(*module->dlpi_name ? module->dlpi_name : "/proc/self/exe");
    }
    return 1;
}

static inline size_t known_callers(void) { return self.depth < CALLERS ? self.depth : CALLERS; }

static inline uintptr_t caller(size_t level) { return self.calls[(self.depth - level) % CALLS]; }

static __attribute__((noinline)) void put_site(uintptr_t instruction, size_t callers, const char *name) {
    int programs_errno = errno;
    struct frame frames[1 + CALLERS];
    size_t count = 0;
    for (size_t level = 0; level <= callers; level++) {
        /* The byte before a return address is part of the call. */
        frames[count].address = (level ? caller(level) : instruction) - 1;
        count += (size_t)dl_iterate_phdr(locate, &frames[count]);
    }
    put_byte(SITE);
    put_text(name);
    put_number(count);
    for (size_t at = 0; at < count; at++) {
        put_number(frames[at].module);
        put_number(frames[at].address);
    }
    end_record();
    for (; sites.mapped < sites.modules; sites.mapped++)
        put_event(MAPPED, sites.count, (uint64_t[FIELDS]){sites.module_bases[sites.mapped], [PEER] = sites.mapped});
    errno = programs_errno;
}

static inline struct slot *slot_for(uint64_t hash) {
    size_t at = hash >> 1;
    while (sites.slots[at %= SITE_SLOTS].hash && sites.slots[at].hash != hash)
        at++;
    return &sites.slots[at];
}

static inline const struct region *current_region(void) {
    static const struct region none;
    const struct regions *regions = self.regions.depth ? &self.regions : &first_regions;
    size_t depth = regions->depth < REGIONS ? regions->depth : REGIONS;
    return depth ? &regions->nested[depth - 1] : &none;
}

static inline uint32_t site_of(uintptr_t instruction) {
    size_t callers = known_callers();
    if (!self.callers_hash) {
        self.callers_hash = 1;
        for (size_t level = 1; level <= callers; level++)
            self.callers_hash = mix(self.callers_hash, caller(level));
    }
    const struct region *region = current_region();
    uint64_t alone = mix(region->hash, instruction) | 1, hash = mix(alone, self.callers_hash) | 1;
    struct slot *slot = slot_for(hash);
    if (!slot->hash && sites.count >= SITES_WITH_CALLERS)
        hash = alone, callers = 0, slot = slot_for(hash);
    if (slot->hash)
        return slot->site;
    if (sites.count == MAX_SITES) {
        give_up("a trace holds at most 1048576 sites", "name fewer regions");
        return 0;
    }
    put_site(instruction, callers, region->name);
    *slot = (struct slot){hash, sites.count++};
    return slot->site;
}

void __tsan_func_entry(void *return_address) {
    self.calls[self.depth++ % CALLS] = (uintptr_t)return_address;
    self.callers_hash = 0;
}

void __tsan_func_exit(void) {
    self.depth -= self.depth != 0;
    self.callers_hash = 0;
}
