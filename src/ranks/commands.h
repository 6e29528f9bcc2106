#pragma once

#include <cstdint>

namespace tacit::ranks {

// What rank 0 tells its followers. A message is one of these, and then the values in its comment.
enum class Command : uint8_t {
  kLoad,          // PoolSizes; answered when done
  kStep,          // Step, a Draw for each output row or none, the Range of them that is read
  kChains,        // Step, drafts, a Chain for each sequence
  kFollow,        // Step, next tokens
  kGuess,         // Step, sources, chained
  kCopySlots,     // from, to, count
  kExportSlots,   // first, count; answered with the bytes
  kImportSlots,   // first, bytes
  kAcceptDrafts,  // Step
  kExportState,   // slot; answered with the bytes
  kImportState,   // slot, bytes
  kMeasure,       // answered when the ceilings have been measured
  kProfiledStep,  // Step
  kTakeTimes,     // answered with the StepTimes of the profiled steps since the last
  kPeakMemory,    // answered with the bytes
};

}  // namespace tacit::ranks
