# shellcheck shell=bash
# Small stand-ins for the DevStack functions that the plugin calls. Those that
# would change the machine print their arguments.

# sudo's stand-in does run its command, so keep that to the test's own folder.
: "${CLR_BIN_DIR:?}"
sudo() { "$@"; }

define_plugin() { :; }
echo_summary() { :; }
die() { echo "$2" >&2; exit 1; }
setup_develop() { echo "setup_develop $*${PIP_VIRTUAL_ENV:+ into $PIP_VIRTUAL_ENV}"; }
pip_uninstall() { echo "pip_uninstall $*"; }
restart_service() { echo "restart_service $*"; }
stop_process() { echo "stop_process $*"; }
run_process() { echo "run_process $*"; }
trueorfalse() { echo "${!2:-$1}"; }

is_service_enabled() {
    local service
    for service; do
        [[ ,$ENABLED_SERVICES, == *,$service,* ]] && return 0
    done
    return 1
}

# Each of the rest takes FILE SECTION OPTION, and then any values.

# Print the option's values if $4 is 1, or all the other lines if it is 0.
_ini_split() {
    awk -v section="[$2]" -v option="$3" -v wanted="$4" '
        /^\[/ { inside = $0 == section }
        { hit = inside && $0 ~ "^" option " *=" }
        hit { sub(/^[^=]*= */, "") }
        hit == wanted
    ' "$1"
}

iniget() { _ini_split "$1" "$2" "$3" 1 | xargs; }
iniget_multiline() { iniget "$@"; }

inidelete() {
    local rest
    rest=$(_ini_split "$1" "$2" "$3" 0)
    echo "$rest" >"$1"
}

iniset_multiline() {
    local value
    inidelete "$@"
    grep -qxF "[$2]" "$1" || echo "[$2]" >>"$1"
    for value in "${@:4}"; do
        sed -i "/^\[$2\]/a $3 = $value" "$1"
    done
}

iniset() { iniset_multiline "$@"; }
