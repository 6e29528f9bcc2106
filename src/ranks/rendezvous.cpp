#include "ranks/rendezvous.h"

#include <fmt/ranges.h>
#include <pmix.h>
#include <pmix_server.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <string_view>

#include "base/error.h"

namespace tacit::ranks {
namespace {

using Variables = std::vector<std::string>;  // each NAME=value

// Open MPI's shared memory lies here until every rank has mapped it.
std::string make_folder() {
  const char* temporary = std::getenv("TMPDIR");
  for (const char* parent : {"/dev/shm", temporary != nullptr ? temporary : "/tmp"}) {
    std::string folder = fmt::format("{}/tacit-XXXXXX", parent);
    if (mkdtemp(folder.data()) != nullptr) return folder;
  }
  fail("neither /dev/shm nor the temporary folder can be written: {}", errno_text());
}

void require(pmix_status_t status, std::string_view action) {
  if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return;
  fail("PMIx cannot {}: {}", action, PMIx_Error_string(status));
}

pmix_info_t info(const char* key, const void* value, pmix_data_type_t type) {
  pmix_info_t entry{};
  PMIX_INFO_LOAD(&entry, key, value, type);
  return entry;
}

// The helper is about to exit, so it frees nothing that PMIx allocates.
Variables start_server(int ranks, const std::string& folder) {
  static pmix_server_module_t no_callbacks{};  // all ranks are local, so the library does it all
  std::vector settings{info(PMIX_SERVER_TMPDIR, folder.c_str(), PMIX_STRING),
                       info(PMIX_SYSTEM_TMPDIR, folder.c_str(), PMIX_STRING)};
  require(PMIx_server_init(&no_callbacks, settings.data(), settings.size()), "start its server");

  std::vector<int> numbers(ranks);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::string peers = fmt::format("{}", fmt::join(numbers, ","));
  char* node_map = nullptr;
  char* rank_map = nullptr;
  require(PMIx_generate_regex(host_name().c_str(), &node_map), "describe the host");
  require(PMIx_generate_ppn(peers.c_str(), &rank_map), "describe the ranks");
  const auto size = static_cast<uint32_t>(ranks);
  const uint32_t application = 0;
  std::vector job{info(PMIX_UNIV_SIZE, &size, PMIX_UINT32),
                  info(PMIX_JOB_SIZE, &size, PMIX_UINT32),
                  info(PMIX_MAX_PROCS, &size, PMIX_UINT32),
                  info(PMIX_LOCAL_SIZE, &size, PMIX_UINT32),
                  info(PMIX_APPNUM, &application, PMIX_UINT32),
                  info(PMIX_LOCAL_PEERS, peers.c_str(), PMIX_STRING),
                  info(PMIX_NODE_MAP, node_map, PMIX_REGEX),
                  info(PMIX_PROC_MAP, rank_map, PMIX_REGEX),
                  info(PMIX_TMPDIR, folder.c_str(), PMIX_STRING),
                  info(PMIX_NSDIR, folder.c_str(), PMIX_STRING)};
  pmix_proc_t client{.nspace = "tacit"};
  require(
      PMIx_server_register_nspace(client.nspace, ranks, job.data(), job.size(), nullptr, nullptr),
      "register the job");
  for (const int rank : numbers) {
    client.rank = rank;
    require(PMIx_server_register_client(&client, geteuid(), getegid(), nullptr, nullptr, nullptr),
            "register a rank");
  }

  char** added = nullptr;
  require(PMIx_server_setup_fork(&client, &added), "prepare the ranks' environment");
  Variables variables{"OMPI_MCA_btl_vader_backing_directory=" + folder};
  for (; *added != nullptr; ++added) variables.emplace_back(*added);
  return variables;
}

// Answers with a problem or with the variables, and serves until the parent closes the link.
void serve(int ranks, const Link& parent) {
  std::string folder;
  try {
    setenv("PMIX_MCA_gds", "hash", 1);  // the others keep files
    folder = make_folder();
    parent.send(encode(std::string(), start_server(ranks, folder)));
  } catch (const Error& error) {
    parent.send(encode(std::string(error.what())));
  }
  parent.receive();
  std::error_code ignored;
  if (!folder.empty()) std::filesystem::remove_all(folder, ignored);
}

void swallow_event(size_t /*handler*/, pmix_status_t /*event*/, const pmix_proc_t* /*source*/,
                   pmix_info_t* /*details*/, size_t /*detail_count*/, pmix_info_t* /*results*/,
                   size_t /*result_count*/, pmix_event_notification_cbfunc_fn_t done, void* chain) {
  if (done != nullptr) done(PMIX_EVENT_ACTION_COMPLETE, nullptr, 0, nullptr, nullptr, chain);
}

void configure_open_mpi() {
  // Join the server, whatever batch system is around, and leave binding to us.
  setenv("OMPI_MCA_ess", "pmi", 1);
  setenv("OMPI_MCA_schizo", "ompi", 1);
  setenv("OMPI_MCA_orte_bound_at_launch", "1", 1);
  // Shared memory alone: probing for fabrics is slow, and opens ports.
  setenv("OMPI_MCA_pml", "ob1", 1);
  setenv("OMPI_MCA_btl", "self,vader", 1);
  // Only fabrics need its hooks, which rewrite the C library's code while other threads run.
  setenv("OMPI_MCA_memory", "^patcher", 1);
  // Containers forbid reading another process's memory.
  setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
  // A row of activations then needs no handshake.
  setenv("OMPI_MCA_btl_vader_eager_limit", "32768", 0);
}

}  // namespace

Rendezvous::Rendezvous(int ranks) : server_([ranks](const Link& parent) { serve(ranks, parent); }) {
  const std::optional<Message> answer = server_.link().receive();
  if (!answer) fail("cannot start the ranks: the PMIx server has died");
  Decoder decoder(*answer);
  if (const auto problem = decoder.take<std::string>(); !problem.empty()) {
    fail("cannot start the ranks: {}", problem);
  }
  for (const std::string& variable : decoder.take<Variables>()) {
    const size_t equals = variable.find('=');
    setenv(variable.substr(0, equals).c_str(), &variable[equals + 1], 1);
  }
  configure_open_mpi();
  become(0);
}

void Rendezvous::become(int rank) {
  setenv("PMIX_RANK", std::to_string(rank).c_str(), 1);
  if (rank != 0) server_.disown();
}

// This avoids PMIx_Finalize(), which is suspected of a rare abort in a rank that has just started.
bool Rendezvous::sign_off() {
  if (!PMIx_Initialized()) return false;
  const bool yes = true;
  pmix_info_t ahead_of_others = info(PMIX_EVENT_HDLR_FIRST, &yes, PMIX_BOOL);
  return PMIx_Register_event_handler(nullptr, 0, &ahead_of_others, 1, swallow_event, nullptr,
                                     nullptr) >= 0;
}

}  // namespace tacit::ranks
