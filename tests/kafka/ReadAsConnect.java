// Reads each line of input as a Kafka Connect sink would, and prints what the sink sees of the added fields.

import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

void main() {
    var converter = new JsonConverter();
    converter.configure(Map.of("schemas.enable", "true"), false);
    for (var line = IO.readln(); line != null; line = IO.readln()) {
        var event = (Struct) converter.toConnectData("labelled", line.getBytes(StandardCharsets.UTF_8)).value();
        var distance = event.schema().field("cluster_distance").schema().type();
        IO.println(event.get("id") + " " + event.getString("cluster") + " " + distance);
    }
}
