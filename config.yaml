# Settings for `stream-wkm run -c config.yaml`. Every key is also a flag (half_life is --half-life) and an
# environment variable (STREAM_WKM_HALF_LIFE). Flags win, then variables, then this file.
# A commented line shows the default, or an example where there is none. docs/choosing.md helps to choose.

## Fields
features: [lat, lon]          # names, paths such as geo.lat, or one vector field
# weight: minutes             # without it, every event weighs 1
# time: time                  # the field with each event's time, read only if a setting is a duration
# time_format: none           # a strptime pattern or a unit, for times that need one
# clock: event                # or arrival: time each event as it is read
# format: auto                # or jsonl, csv
# encoding: none              # of text that is not UTF-8, such as cp1252 or utf-16
# delimiter: ";"              # CSV; needed only if the header leaves it in doubt
# decimal: ","                # CSV; needed only if the numbers leave it in doubt
# header: true                # CSV; needed only if the first row leaves it in doubt
# missing: reject             # or ignore: label an event from the features it has
# label_field: cluster
# extra_fields: [distance, margin, outlier, position]
# top: 0                      # also add this many of the best labels, in order
# labels_only: false

## Model. A checkpoint fixes metric and standardize; the rest may change at a restart, or on SIGHUP.
n_clusters: 8
# balance: soft               # or exact
# shares: [2, 2, 1, 1, 1, 1, 1, 1]   # or a roster in place of n_clusters: {ada: 2, ben: 1}
# window: 8h                  # even out loads within each such span, or each 5000 events
# window_start: "06:00"
# time_zone: UTC
# max_load: 1.1               # a hard cap on load over target
# burst: 32                   # events that a cluster may take at once beyond the cap
# metric: euclidean           # or haversine, cosine, manhattan
# standardize: false
# labels: [a, b, c, d, e, f, g, h]
# alpha: 3                    # strength of soft balance; 0 turns it off
# beta: 0.9                   # inertia of the scaling factors
# half_life: 500000           # in events, or a duration such as 30d; none never forgets
# outlier_distance: 10        # in usual distances; none marks no outliers
# batch_size: 256
# init: k-means++             # or random, or a list of start centres
# seed: 0

## Files. Without them: standard input, output and error, and no checkpoint.
# input: events.jsonl
# output: labelled.jsonl
# rejects: rejects.jsonl
# checkpoint: state
# checkpoint_interval: 10     # seconds; on Kafka the default is 0.5
# start_from: model.wkm
# resize: false               # let n_clusters differ from the checkpoint's
# follow: false               # predict only: take each newer model

## HTTP, in place of input and output. An address other than loopback needs a token.
# listen: 127.0.0.1:8080
# token_file: token.txt       # or set STREAM_WKM_TOKEN

## Monitoring
# metrics_port: 9108
# metrics_host: 127.0.0.1
# name: router
# log_format: text            # or json
# quiet: false
# verbose: false

## Kafka, in place of input and output. docs/kafka-access.md has logins, and docs/kafka.md the rest.
# brokers: localhost:9092
# input_topic: events
# output_topic: labelled
# group: router
# dead_letter_topic: rejects
# guarantee: exactly-once     # or at-least-once
# partition_by: input         # or cluster
# label_in: value             # or header
# timestamps: auto            # or input, now
# schema_registry: http://localhost:8081
# state_topic: router-state   # run as one of several replicas

## The fit command
# max_iter: 200
# tol: none                   # none chooses by the size of the job
# n_init: none                # the same
# min_load: 0.9               # the least load over target, beside max_load
