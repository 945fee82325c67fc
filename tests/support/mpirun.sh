#!/usr/bin/env bash
# mpirun.sh MPIRUN ARGUMENT...: runs a job on this host alone, whatever its cores, through shared
# memory. mpirun listens on every interface, so where the system allows, it gets a network of its own
# with only a loopback.
set -euo pipefail
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm PATH=$PATH:/usr/sbin
job=("$1" --allow-run-as-root --oversubscribe --bind-to none "${@:2}")
apart=(unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' sh)
if "${apart[@]}" true 2>/dev/null; then exec "${apart[@]}" "${job[@]}"; fi
exec "${job[@]}"
