# shellcheck shell=bash
# DevStack sources this file with a mode and a phase. See docs/operator/devstack.md.

CLR_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CLR_INSTALLED_POLICY=$NOVA_CONF_DIR/clr-policy.yaml
CLR_FILTERS=(SecurityLabelFilter OpenServerFilter)
CLR_FILTER_CLASSES=clr_scheduler.filters.all_filters
CLR_WEIGHER=clr_scheduler.weights.OpenServerWeigher
# What an operator's verbs and the harness need.
CLR_EXTRAS=operator,analysis,harness
# With any of these, a scheduler hint would choose the host.
CLR_AIMING_FILTERS=(
    DifferentHostFilter JsonFilter SameHostFilter SimpleCIDRAffinityFilter
)

# clr_without LIST ITEM...: print the other items of a list, a line each.
function clr_without {
    local item items
    read -ra items <<<"${1//,/ }"
    shift
    for item in "${items[@]}"; do
        [[ " $* " == *" $item "* ]] || echo "$item"
    done
}

# clr_set_list OPTION ITEM...
function clr_set_list {
    local option=$1 list
    shift
    list=$(IFS=,; echo "$*")
    iniset "$NOVA_CONF" filter_scheduler "$option" "$list"
}

# Read the three lists, less the plugin's entries and the filters that aim.
function clr_read_others {
    local value
    value=$(iniget_multiline "$NOVA_CONF" filter_scheduler available_filters)
    mapfile -t clr_available < <(clr_without \
        "${value:-nova.scheduler.filters.all_filters}" "$CLR_FILTER_CLASSES")

    value=$(iniget "$NOVA_CONF" filter_scheduler enabled_filters)
    mapfile -t clr_enabled < <(clr_without "${value:-$NOVA_FILTERS}" \
        "${CLR_FILTERS[@]}" "${CLR_AIMING_FILTERS[@]}")

    value=$(iniget "$NOVA_CONF" filter_scheduler weight_classes)
    mapfile -t clr_weighers < <(clr_without \
        "${value:-nova.scheduler.weights.all_weighers}" "$CLR_WEIGHER")
}

function clr_configure_scheduler {
    local clr_available clr_enabled clr_weighers
    clr_read_others
    # Naming any filters replaces the default, so Nova's own must be named too.
    mapfile -t clr_available < <(clr_without "${clr_available[*]}" \
        nova.scheduler.filters.all_filters)
    iniset_multiline "$NOVA_CONF" filter_scheduler available_filters \
        nova.scheduler.filters.all_filters "${clr_available[@]}" \
        "$CLR_FILTER_CLASSES"
    clr_set_list enabled_filters "${clr_enabled[@]}" "${CLR_FILTERS[@]}"
    clr_set_list weight_classes "${clr_weighers[@]}" "$CLR_WEIGHER"
    iniset "$NOVA_CONF" filter_scheduler host_subset_size 1
    # Tempest skips the tests of filters that are not in this.
    NOVA_FILTERS=$(iniget "$NOVA_CONF" filter_scheduler enabled_filters)
}

function clr_configure_options {
    iniset "$NOVA_CONF" clr_scheduler mode "$CLR_MODE"
    iniset "$NOVA_CONF" clr_scheduler label_mode "$CLR_LABEL_MODE"
    iniset "$NOVA_CONF" clr_scheduler open_hosts "$CLR_OPEN_HOSTS"
    iniset "$NOVA_CONF" clr_scheduler draw "$CLR_DRAW"
    iniset "$NOVA_CONF" clr_scheduler hosts_per_project "$CLR_HOSTS_PER_PROJECT"
    iniset "$NOVA_CONF" clr_scheduler spill "$CLR_SPILL"
    iniset "$NOVA_CONF" clr_scheduler tenant "$CLR_TENANT"
    iniset "$NOVA_CONF" clr_scheduler probation_days "$CLR_PROBATION_DAYS"
    iniset "$NOVA_CONF" clr_scheduler policy_file "$CLR_INSTALLED_POLICY"
}

function clr_check_settings {
    if ! [[ ${CLR_MODE,,} =~ ^(enforce|shadow)$ ]]; then
        die $LINENO "Set CLR_MODE to enforce or shadow."
    elif ! [[ ${CLR_LABEL_MODE,,} =~ ^(enforce|shadow)$ ]]; then
        die $LINENO "Set CLR_LABEL_MODE to enforce or shadow."
    elif ! [[ $CLR_OPEN_HOSTS =~ ^([2-9]|[1-9][0-9]+)$ ]]; then
        die $LINENO "Set CLR_OPEN_HOSTS to a whole number, 2 or more."
    elif ! [[ $CLR_HOSTS_PER_PROJECT =~ ^[1-9][0-9]*$ ]]; then
        die $LINENO "Set CLR_HOSTS_PER_PROJECT to a whole number, 1 or more."
    elif ! [[ ${CLR_DRAW,,} =~ ^(sharded|uniform)$ ]]; then
        die $LINENO "Set CLR_DRAW to sharded or uniform."
    elif ! [[ ${CLR_SPILL,,} =~ ^(allow|refuse)$ ]]; then
        die $LINENO "Set CLR_SPILL to allow or refuse."
    elif ! [[ ${CLR_TENANT,,} =~ ^(project|domain)$ ]]; then
        die $LINENO "Set CLR_TENANT to project or domain."
    elif ! [[ $CLR_PROBATION_DAYS =~ ^[0-9]{1,4}(\.[0-9]+)?$ ]] ||
        awk "BEGIN { exit $CLR_PROBATION_DAYS <= 3650 }"; then
        die $LINENO "Set CLR_PROBATION_DAYS to a number from 0 to 3650."
    elif [[ ${CLR_DRAW,,} == uniform &&
        "${CLR_SPILL,,} ${CLR_TENANT,,}" != "allow project" ]]; then
        die $LINENO "CLR_SPILL and CLR_TENANT need CLR_DRAW=sharded."
    elif [[ -n $CLR_POLICY_FILE && ! -r $CLR_POLICY_FILE ]]; then
        die $LINENO "CLR_POLICY_FILE is $CLR_POLICY_FILE, which can't be read."
    fi
}

function clr_install {
    # With USE_VENV, Nova has an environment of its own. setup_develop keeps to
    # OpenStack's upper constraints, so none of Nova's libraries changes.
    PIP_VIRTUAL_ENV=${PROJECT_VENV[nova]:-} \
        setup_develop "$CLR_DIR" "$CLR_EXTRAS"
    # A virtual environment is on the PATH only while stack.sh runs.
    if ! [[ $NOVA_BIN_DIR -ef $CLR_BIN_DIR ]]; then
        sudo mkdir -p "$CLR_BIN_DIR"
        sudo ln -sf "$NOVA_BIN_DIR/clr" "$CLR_BIN_DIR/clr"
    fi
}

# Let Horizon offer the clr: keys.
function clr_load_metadefs {
    "$GLANCE_BIN_DIR/glance-manage" --config-file "$GLANCE_API_CONF" \
        db load_metadefs --path "$CLR_DIR/etc/glance/metadefs" \
        --merge --overwrite
}

function clr_install_policy {
    local source=${CLR_POLICY_FILE:-$CLR_DIR/etc/nova/clr-policy.yaml}
    if [[ $source -ef $CLR_INSTALLED_POLICY ]]; then
        return
    fi
    if [[ -n $CLR_POLICY_FILE || ! -e $CLR_INSTALLED_POLICY ]]; then
        install -m 644 "$source" "$CLR_INSTALLED_POLICY"
    fi
}

# DevStack merges local.conf's post-config sections after the plugin's turn,
# and they may have replaced the lists. It also always starts nova-scheduler.
function clr_reconfigure_scheduler {
    local before
    before=$(sort "$NOVA_CONF")
    clr_configure_scheduler
    if [[ $CLR_FAST_SCHEDULER == True ]]; then
        stop_process n-sch
        run_process n-sch \
            "$NOVA_BIN_DIR/clr-nova-scheduler --config-file $NOVA_CONF"
    elif [[ $(sort "$NOVA_CONF") != "$before" ]]; then
        restart_service devstack@n-sch.service
    fi
}

function clr_clean {
    if [[ $(readlink "$CLR_BIN_DIR/clr") == "$NOVA_BIN_DIR/clr" ]]; then
        sudo rm "$CLR_BIN_DIR/clr"
    fi
    rm -f "$CLR_INSTALLED_POLICY"
    if [[ ! -f $NOVA_CONF ]]; then
        return
    fi
    local clr_available clr_enabled clr_weighers option
    for option in mode label_mode open_hosts draw hosts_per_project spill \
        tenant probation_days policy_file; do
        inidelete "$NOVA_CONF" clr_scheduler "$option"
    done
    if is_service_enabled n-sch; then
        clr_read_others
        iniset_multiline "$NOVA_CONF" filter_scheduler available_filters \
            "${clr_available[@]}"
        clr_set_list enabled_filters "${clr_enabled[@]}"
        clr_set_list weight_classes "${clr_weighers[@]}"
    fi
}

# The API loads the plugin too, to validate extra specs.
if is_service_enabled n-sch n-api; then
    case "$1 ${2:-}" in
        "stack pre-install")
            clr_check_settings
            ;;
        "stack install")
            echo_summary "Installing clr-scheduler"
            clr_install
            ;;
        "stack post-config")
            echo_summary "Configuring clr-scheduler"
            clr_install_policy
            clr_configure_options
            if is_service_enabled n-sch; then
                clr_configure_scheduler
            fi
            ;;
        "stack extra")
            if is_service_enabled n-sch; then
                clr_reconfigure_scheduler
            fi
            ;;
        "clean "*)
            clr_clean
            # This reaches a system-wide install. clean.sh itself removes
            # DevStack's virtual environment.
            pip_uninstall clr-scheduler
            ;;
    esac
fi

if [[ "$1 ${2:-}" == "stack extra" ]] && is_service_enabled g-api; then
    clr_load_metadefs
fi
