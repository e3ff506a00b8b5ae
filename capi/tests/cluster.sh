# Runs each command as a rank in a network namespace of its own, on a bridge in this one.
set -eu
export PATH="$PATH:/usr/sbin:/sbin" SWITCH=$$ ANYCCL_RANKS=$# ANYCCL_RANK=0 NCCL_COMM_ID=10.1.0.1:5000
ip link add switch up type bridge
ranks=
for command; do
  unshare --net sh -ec '
    ip link add eth0 type veth peer name port$ANYCCL_RANK netns $SWITCH
    nsenter --net --target $SWITCH ip link set port$ANYCCL_RANK up master switch
    ip address add 10.1.0.$((ANYCCL_RANK + 1))/24 dev eth0
    ip link set eth0 up
    ip link set lo up
    exec env $0' "$command" &
  ranks="$ranks $!"
  ANYCCL_RANK=$((ANYCCL_RANK + 1))
done
status=0
for rank in $ranks; do wait "$rank" || status=$?; done
exit $status
