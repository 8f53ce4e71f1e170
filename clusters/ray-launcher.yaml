# A Ray cluster on AWS. Set the region and the instance types, and replace ami-UBUNTU with the id
# that the first command prints. Then, from the repository's root:
#
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --name \
#     /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
#   pip install boto3 build && python -m build --sdist
#   ray get-auth-token --generate
#   ray up clusters/ray-launcher.yaml
#   ray exec clusters/ray-launcher.yaml \
#     'cortex run ~/examples/video.toml --cluster auto --actors auto --out ~/run'
#   ray rsync-down clusters/ray-launcher.yaml '~/run' .
#   ray down clusters/ray-launcher.yaml

cluster_name: cortex
auth_mode: token  # `ray up` copies your token to every node
max_workers: 4
idle_timeout_minutes: 60

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:  # it holds the run directory, so it must not be a spot instance
    resources: {}
    node_config:
      # Ray's default image is Ubuntu 18.04, with glibc 2.27. The dependencies' wheels need 2.28.
      ImageId: &image ami-UBUNTU
      InstanceType: c7a.2xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  worker:
    min_workers: 4
    max_workers: 4
    resources: {}
    node_config:
      ImageId: *image
      InstanceType: c7a.8xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 50}
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/dist: dist
  ~/examples: examples

# Every list of commands is given: Ray would fill in a missing one from its defaults, whose
# head set-up calls a `pip` that this image lacks.
initialization_commands:
  - cloud-init status --wait || true  # until it ends, apt's sources are incomplete
setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install --yes gcc libc6-dev pipx
  - test -d ~/venv || pipx run uv venv --seed --python 3.14 ~/venv
  - ~/venv/bin/pip install ~/dist/cortex_sim-*.tar.gz 'ray[default]' boto3
  # `ray down` and `ray exec --stop` call a bare `ray stop`.
  - sudo ln -sf ~/venv/bin/ray ~/venv/bin/cortex /usr/local/bin/
head_setup_commands: []
worker_setup_commands: []

# A second `ray up` runs these again, on nodes where Ray is running.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
    ray start --head --port=6379 --include-dashboard=false
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
