# The daemon's settings in the Compose stack.
name: router
features: [lat, lon]
metric: haversine
n_clusters: 6
balance: exact
window: 5000

brokers: kafka:9092
input_topic: events
output_topic: labelled
dead_letter_topic: rejects
group: router
partition_by: cluster

metrics_port: 9108
log_format: json
