// Stands for NCCL in a build without its header.

#include "backend/cuda/communicator.h"
#include "base/error.h"

namespace tacit::cuda {

void require_nccl() {
  fail("several GPUs need NCCL, and this build has none; install nccl.h and build again");
}

std::unique_ptr<Communicator> connect_cards(RankGroup& /*group*/, Stream& /*stream*/) {
  require_nccl();
  return nullptr;
}

}  // namespace tacit::cuda
