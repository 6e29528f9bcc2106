# shellcheck shell=bash
# Runs and times the checks of checks.sh, and remembers the sources that each has passed on.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"
# shellcheck source=.ci/checks.sh
source .ci/checks.sh

# A pass is a line of a check's name and its fingerprint, in either of these files.
readonly COMMITTED_PASSES=.ci/passed/checks
readonly LOCAL_PASSES=${XDG_CACHE_HOME:-$HOME/.cache}/tacit/passed

summary=()
failures=()

# A hash of a check's inputs, of the flags that they are built with, and of the checks themselves.
fingerprint() {
  local inputs
  read -ra inputs <<<"${INPUTS[$1]//$'\n'/ }"
  python3 scripts/fingerprint.py "${inputs[@]}" .ci/checks.sh cmake CMakePresets.json scripts/common.sh
}

has_passed() {
  grep -qsxF "$1 $(fingerprint "$1")" "$COMMITTED_PASSES" "$LOCAL_PASSES"
}

# record_passes NAME...
record_passes() {
  local name passes
  passes=$(for name in "$@"; do
    if [[ " ${failures[*]} " != *" $name "* ]] && has_passed "$name"; then
      echo "$name $(fingerprint "$name")"
    fi
  done)
  mkdir -p "$(dirname "$COMMITTED_PASSES")"
  echo "$passes" >"$COMMITTED_PASSES"
}

# note NAME SECONDS OUTCOME
note() {
  summary+=("$(printf '%-20s %3d min %02d s  %s' "$1" $(($2 / 60)) $(($2 % 60)) "$3")")
  say "${summary[-1]}"
}

# A failure stops only its own check, so that one run finds them all.
run_check() {
  local name=$1 start=$SECONDS before status
  [[ -v INPUTS[$name] ]] || die "there is no check $name; there are: ${!INPUTS[*]}"
  say "$name"
  before=$(fingerprint "$name")
  # As part of a condition, the subshell would ignore set -e.
  set +e
  (set -e && "check_$name")
  status=$?
  set -e
  if ((status != 0)); then
    failures+=("$name")
    note "$name" $((SECONDS - start)) FAILED
    if [[ -f $LOCAL_PASSES ]]; then sed -i "/^$name $before$/d" "$LOCAL_PASSES"; fi
    return
  fi
  note "$name" $((SECONDS - start)) passed
  if [[ $(fingerprint "$name") == "$before" ]]; then echo "$name $before" >>"$LOCAL_PASSES"; fi
}

run_check_unless_passed() {
  if has_passed "$1"; then note "$1" 0 'unchanged since it passed'; else run_check "$1"; fi
}

report() {
  printf '%s\n' '' "${summary[@]}" '' >&2
  note total "$SECONDS" ''
  ((${#failures[@]} == 0)) || die "these checks failed: ${failures[*]}"
}

unset TACIT_BINARY TACIT_FIXTURES TACIT_ISA
mkdir -p "$(dirname "$LOCAL_PASSES")"
# Fingerprints need the graph of build/.
install_test_packages git python3
# shellcheck disable=SC2119
configure_as_ci
note set-up "$SECONDS" ''
