#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// How a test chooses the emulated card, and sees what was done on it.
namespace tacit::emulator {

struct Card {
  std::string_view architecture;
  int major = 0;
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // the most that a kernel can be allowed
  int multiprocessor_threads = 0;
  int64_t memory_bytes = 0;
};

inline constexpr Card kSm80{"sm_80", 8, 108, 163 << 10, 2048, int64_t{40} << 30};    // A100
inline constexpr Card kSm90{"sm_90", 9, 132, 227 << 10, 2048, int64_t{80} << 30};    // H100
inline constexpr Card kSm120{"sm_120", 12, 188, 99 << 10, 1536, int64_t{96} << 30};  // RTX PRO 6000

// The card is kSm120 until this is called. Forgets the kernels' attributes.
void use_card(const Card& card);

// Makes the tensor cores exchange two of each lane's results, as a wrong layout would.
void set_tensor_cores_faulty(bool faulty);

// What becomes of another process's memory that is opened from now on.
enum class PeerAccess { kWorks, kRefused, kLosesWrites };
void set_peer_access(PeerAccess access);

// Each process uses one of them. There is one until this is called.
void set_visible_cards(int count);

// A kernel that has run.
struct KernelRun {
  std::string name;  // that of the type of its parameter
  int64_t blocks = 0;
  int64_t multiplying_blocks = 0;  // those that used the tensor cores
  int64_t weight_bytes = 0;        // read by load_weights()
  int64_t prefetches = 0;
  int64_t peer_bytes = 0;  // written by store_for_peer()
};

struct Activity {
  // Calls that the host made, outside any capture.
  int64_t allocations = 0;       // and releases
  int64_t copies = 0;            // and fills
  int64_t synchronisations = 0;  // that had to wait
  int64_t kernel_launches = 0;
  int64_t captures = 0;
  int64_t graph_launches = 0;

  // Work that has run.
  int64_t uploaded_bytes = 0;
  int64_t replayed_copies = 0;
  int64_t replayed_host_functions = 0;

  std::vector<KernelRun> kernels;
};

// What has happened since the last call. Streams run their work only once something waits for it.
Activity take_activity();

}  // namespace tacit::emulator
