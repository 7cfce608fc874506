# shellcheck shell=bash disable=SC2154
# Apache's Kafka jars, run as combined broker and controller nodes.

kafka_version=4.4.0
kafka_home=$cache/kafka-$kafka_version
kafka_classpath="$kafka_home:$kafka_home/*"
kafka_user=weir
kafka_password=weir-secret

kafka_install() {
    # The JDK, because running a single-file Java program takes the compiler.
    need javac default-jdk-headless
    fetch "$kafka_home" kafka_fetch
}

kafka_fetch() {
    need mvn maven
    cp "$helpers/kafka-pom.xml" pom.xml
    mvn -q -B -Dmaven.repo.local="$PWD/repository" -Dkafka.version="$kafka_version" -DoutputDirectory=out \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
    # Keeps clients and tools quiet. Brokers override it.
    echo org.slf4j.simpleLogger.defaultLogLevel=warn >out/simplelogger.properties
}

# Tuned for a quick start and a small footprint, at some cost in peak throughput.
kafka_java=(java -Xms128m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData
    -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir=. -cp "$kafka_classpath")

kafka_prepare() {
    local id=${1#kafka-}
    cd "$dir/$1" || return
    kafka_properties "$id" >server.properties
    if ((id == 1)); then
        publish_secure "KAFKA_BROKERS=$(kafka_addresses kafka_tls)" \
            "KAFKA_USER=$kafka_user" "KAFKA_PASSWORD=$kafka_password"
    fi
    "${kafka_java[@]}" kafka.tools.StorageTool format --config server.properties \
        --cluster-id "weir-services-00${first_port}A" \
        --add-scram "SCRAM-SHA-256=[name=$kafka_user,password=$kafka_password]"
}

kafka_properties() {
    local count n voters=() security=org.apache.kafka.common.security
    local listeners
    listeners="PLAINTEXT://127.0.0.1:$(port kafka "$1"),SASL_SSL://127.0.0.1:$(port kafka_tls "$1")"
    count=$(kafka_count)
    for n in $(seq "$count"); do voters+=("$n@127.0.0.1:$(port kafka_controller "$n")"); done
    cat "$helpers/kafka.properties" - <<END

node.id=$1
controller.quorum.voters=$(IFS=,; echo "${voters[*]}")
listeners=$listeners,CONTROLLER://127.0.0.1:$(port kafka_controller "$1")
advertised.listeners=$listeners
listener.name.sasl_ssl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_$kafka_user="$kafka_password";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
default.replication.factor=$count
min.insync.replicas=$((count / 2 + 1))
offsets.topic.replication.factor=$count
transaction.state.log.replication.factor=$count
transaction.state.log.min.isr=$((count / 2 + 1))
share.coordinator.state.topic.replication.factor=$count
share.coordinator.state.topic.min.isr=$((count / 2 + 1))
END
}

kafka_launch() {
    detach "$1" "${kafka_java[@]}" -Dorg.slf4j.simpleLogger.{defaultLogLevel=info,showDateTime=true} \
        -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS kafka.Kafka server.properties
}

# A broker listens before it has joined, so ask for its metadata and count the brokers in it.
kafka_answers() {
    local known
    known=$(
        exec 3<>"/dev/tcp/127.0.0.1/$(port kafka "${1#kafka-}")"
        # Size, Metadata, version 4, correlation id, no client id, no topics, no auto creation.
        printf '%b' '\0\0\0\x0f' '\0\x03' '\0\x04' '\0\0\0\x01' '\xff\xff' '\0\0\0\0' '\0' >&3
        # The count follows the size, the correlation id and the throttle time.
        timeout 2 od -An -j12 -N4 -tu4 --endian=big <&3
    ) && ((known >= $(kafka_running_count)))
}

kafka_export() { echo "export WEIR_KAFKA_BROKERS=$(kafka_addresses kafka)"; }

kafka_addresses() { seq -s, -f 127.0.0.1:%g "$(port "$1")" "$(port "$1" "$(kafka_count)")"; }

kafka_count() { printf '%s\n' "${names[@]}" | grep -c ^kafka-; }

kafka_running_count() {
    local name count=0
    for name in kafka-{1,2,3}; do
        if is_running "$name"; then count=$((count + 1)); fi
    done
    echo "$count"
}

kafka_has_quorum() { (($(kafka_running_count) > $(kafka_count) / 2)); }
