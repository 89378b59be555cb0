// A C interface to the Verilated card. It only moves pins: `src/simulator.rs` is its other half.

#include <cstdint>

#include "Vcard.h"
#include "Vcard__Syms.h"

#define INPUTS(X)                                                                               \
    X(incoming_valid) X(incoming_last) X(incoming_dat) X(incoming_be) X(outgoing_ready)         \
    X(link_up) X(link_id) X(link_max_payload_bytes) X(link_max_read_bytes) X(link_bus_master)   \
    X(link_msix_enabled) X(link_msix_masked) X(flash_input) X(rx_dv) X(rx_data)
#define OUTPUTS(X)                                                                              \
    X(outgoing_valid) X(outgoing_last) X(outgoing_dat) X(outgoing_be) X(incoming_ready)         \
    X(flash_selected) X(flash_clock) X(flash_output) X(tx_en) X(tx_data)
#define BUS_INPUTS(X) X(bus_valid) X(bus_writes) X(bus_size_log2) X(bus_address) X(bus_stored)
#define BUS_OUTPUTS(X) X(bus_waits) X(bus_loaded)

#define DECLARE(pin) uint64_t pin;
#define DRIVE(pin) card.pin = pins->pin;
#define SAMPLE(pin) pins->pin = card.pin;
#define EXPORT extern "C" __attribute__((visibility("default")))

struct Pins {
    INPUTS(DECLARE) OUTPUTS(DECLARE) BUS_INPUTS(DECLARE) BUS_OUTPUTS(DECLARE)
    uint64_t retires, pc;
};

struct Simulator {
    VerilatedContext context;
    Vcard card{&context};
};

// Gives nothing to a caller whose `Pins` differ from ours.
EXPORT Simulator *card_open(size_t pins_bytes) {
    if (pins_bytes != sizeof(Pins)) return nullptr;
    Simulator *simulator = new Simulator;
    simulator->card.core_reset = 0;
    simulator->card.eval();
    return simulator;
}

EXPORT void card_close(Simulator *simulator) { delete simulator; }

EXPORT void card_load(Simulator *simulator, bool is_rom, size_t index, uint32_t word) {
#if WITH_CORE
    auto &rom = simulator->card.card->rom;
    auto &code = simulator->card.card->sram_code;
    auto &data = simulator->card.card->sram_data;
#else
    auto &rom = simulator->card.rootp->card__DOT__rom;
    auto &code = simulator->card.rootp->card__DOT__sram_code;
    auto &data = simulator->card.rootp->card__DOT__sram_data;
#endif
    size_t code_words = sizeof code / sizeof word, data_words = sizeof data / sizeof word;
    (is_rom ? rom[index] : index < code_words ? code[index] : data[index % data_words]) = word;
}

// Drives the inputs, samples the outputs, and then gives the chosen clocks a rising edge.
EXPORT void card_edge(Simulator *simulator, Pins *pins, bool core_clock, bool wire_clock) {
    Vcard &card = simulator->card;
    INPUTS(DRIVE)
#if !WITH_CORE
    BUS_INPUTS(DRIVE)
#endif
    card.core_clock = card.wire_clock = 0;
    card.eval();
    OUTPUTS(SAMPLE)
#if WITH_CORE
    pins->retires = card.card->VexRiscv->lastStageIsFiring;
    pins->pc = card.card->VexRiscv->lastStagePc;
#else
    BUS_OUTPUTS(SAMPLE)
#endif
    card.core_clock = core_clock;
    card.wire_clock = wire_clock;
    card.eval();
}
