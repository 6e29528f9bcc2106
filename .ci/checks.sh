# shellcheck shell=bash disable=SC2034
# What .ci/run and scripts/check-all check. NAME is the function check_NAME, which builds all it needs.

ON_EVERY_RUN=(tests conformance lint asan_readers)
# .ci/run skips these while their inputs are those that they last passed on.
ON_A_CHANGE=(asan_backend asan_emulator tsan_engine tsan_server neon)
ONLY_IN_CHECK_ALL=(asan_emulator_rest asan_slow tsan_slow emulated_cards cuda_architectures packages
  agents)

# Paths, and targets of build/. A target stands for all that it is compiled from, headers included.
declare -A INPUTS=(
  [tests]=.
  [conformance]=.
  [lint]=.
  [asan_readers]='src tests'
  [asan_backend]='tests/backend/all tests/models/all tests/data'
  [asan_emulator]='cuda_emulated_test emulator_test tests/data'
  [asan_emulator_rest]='cuda_emulated_test emulator_test tests/data'
  [asan_slow]='determinism_test tests/data'
  [tsan_engine]='tests/base/all tests/engine/all tests/data'
  [tsan_server]='tests/server/all tests/data'
  [tsan_slow]='determinism_test tests/data'
  [neon]='backend_test tests/backend tests/neon scripts/test-neon'
  [emulated_cards]='cuda_emulated_test tests/data'
  [cuda_architectures]='cuda_emulated_test src/backend/cuda tests/cuda bench/cuda scripts/gpu-check
    scripts/check-kernels scripts/check_kernels.py'
  [packages]='src packaging pyproject.toml scripts/check-packages'
  [agents]='src tests/agents tests/e2e/reciter.py tests/e2e/serving.py scripts/check-agents
    scripts/requirements/agents.txt'
)

# Under a sanitizer these take minutes each.
SLOW_WHEN_SANITIZED='^Drafting\.ChangesNo(BitBatchedCachedOrPreempted|TokenThatABackEndDraws)$'
# Between them, these reach every kernel. Of the slow ones, only the default precision is run.
EVERY_CUDA_KERNEL='Emulat|StartUp|SoIsAHybrid|SelfTest|Shares|Rope|Norm|Rout|Gather|Exports|Slots|Offload'
EVERY_CUDA_KERNEL+='|(LinearAttentionMatches|Qwen35)[^/]*/sm_120( |$)'
EVERY_CUDA_KERNEL+='|(Wide|Long|Many|Rounds|Embed|DenseAnd|Fp8Cache|OverATree|Key)[^/]*/sm_120( |$)'

# The vectors and the golden logits are kept outside the repository.
SHARED=$PWD/../shared

# In CI, nothing may be missing.
skip() {
  [[ ${CI:-} != true ]] || die "$*"
  say "SKIPPED: $*"
}

# sanitize PRESET 'FOLDER...' [CTEST_FLAGS...]
# Runs the tests of those folders of tests/, but for the conformance suite.
sanitize() {
  local folders launcher=(setarch --addr-no-randomize)
  read -ra folders <<<"$2"
  folders=("${folders[@]/#/tests/}")
  configure "$1"
  compile "$1" --target "${folders[@]/%//all}"
  # The sanitizers of GCC 12 and 13 fail at random where the kernel randomises 32 address bits.
  "${launcher[@]}" true 2>/dev/null || launcher=()
  "${launcher[@]}" ctest --preset "$1" --parallel "$(job_count)" \
    --label-regex "^tests/(${2// /|})$" --label-regex '^(unit|cuda-emulated)$' "${@:3}"
}

check_tests() {
  TACIT_FIXTURES=$SHARED/fixtures scripts/test
  python3 scripts/check_skips.py build/{ctest,pytest}.xml || skip "some tests did not run"
  say "The conformance suite without its fixtures, as a clone has it"
  ctest --preset release --label-regex conformance --parallel "$(job_count)" | sed -n '/tests passed/p'
  if grep -q tacit_cuda.dir build/compile_commands.json; then
    scripts/check-kernels
  else
    skip "there is no CUDA toolkit"
  fi
}

check_conformance() {
  if [[ ! -d $SHARED/fixtures ]]; then
    skip "there is no folder $SHARED/fixtures"
    return
  fi
  compile release --target tacit
  .ci/conformance "$SHARED"
}

check_lint() {
  scripts/lint
}

# Every folder but those that only compute, so that a new reader of untrusted input is covered.
check_asan_readers() {
  local folders
  folders=$(printf '%s\n' tests/*/CMakeLists.txt | cut -d/ -f2 |
    grep -vxE 'backend|cuda|models|neon' | paste -sd ' ')
  sanitize asan "$folders" --exclude-regex "$SLOW_WHEN_SANITIZED"
}

check_asan_backend() {
  sanitize asan 'backend models'
}

check_asan_emulator() {
  sanitize asan cuda --tests-regex "$EVERY_CUDA_KERNEL"
}

check_asan_emulator_rest() {
  sanitize asan cuda --exclude-regex "$EVERY_CUDA_KERNEL"
}

check_asan_slow() {
  sanitize asan engine --tests-regex "$SLOW_WHEN_SANITIZED"
}

check_tsan_engine() {
  sanitize tsan 'base engine' --exclude-regex "$SLOW_WHEN_SANITIZED"
}

check_tsan_server() {
  sanitize tsan server
}

check_tsan_slow() {
  sanitize tsan engine --tests-regex "$SLOW_WHEN_SANITIZED"
}

check_neon() {
  scripts/test-neon
}

# The other cards, each in another random order.
check_emulated_cards() {
  compile release --target cuda_emulated_test
  printf '%s\n' 80 90 | xargs -P "$(job_count)" -I % \
    env TACIT_EMULATED_CARD=sm_% TACIT_EMULATOR_SEED=% \
    build/tests/cuda/cuda_emulated_test --gtest_brief=1
}

# build/ has sm_120.
check_cuda_architectures() {
  scripts/gpu-check build '-DTACIT_CUDA_ARCHITECTURES=80-real;90-real'
  scripts/check-kernels build-gpu
}

check_packages() {
  compile release --target tacit
  scripts/check-packages
}

check_agents() {
  compile release --target tacit
  TACIT_FIXTURES=$SHARED/fixtures scripts/check-agents
}
