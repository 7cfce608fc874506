<clickhouse>
  <users_config>users.xml</users_config>
  <send_crash_reports>
    <enabled>false</enabled>
  </send_crash_reports>
  <logger>
    <console>true</console>
  </logger>
  <!-- The library's own pools have two threads, so two Kafka tables would starve a third. -->
  <background_pool_size>16</background_pool_size>
  <background_schedule_pool_size>16</background_schedule_pool_size>
  <background_message_broker_schedule_pool_size>16</background_message_broker_schedule_pool_size>
</clickhouse>
