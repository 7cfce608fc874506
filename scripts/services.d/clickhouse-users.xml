<clickhouse>
  <profiles>
    <default/>
    <keepalive>
      <max_sessions_for_user>1</max_sessions_for_user>
    </keepalive>
  </profiles>
  <users>
    <weir>
      <password>@PASSWORD@</password>
      <profile>default</profile>
      <access_management>1</access_management>
      <named_collection_control>1</named_collection_control>
    </weir>
    <!-- The library cannot create users. This one has the rights that `weir store reader-ddl` grants. -->
    <reader>
      <password>@PASSWORD@</password>
      <profile>default</profile>
      <grants>
        <query>GRANT SELECT ON readers_read_default.*</query>
      </grants>
    </reader>
    <!-- The engine logs itself in as this user, with no password. That takes the
         user's only session, so a client that sends no credentials is refused. -->
    <default>
      <password/>
      <profile>keepalive</profile>
      <grants>
        <query>GRANT SYSTEM LISTEN ON *.*</query>
        <query>GRANT SELECT ON system.numbers</query>
      </grants>
    </default>
  </users>
</clickhouse>
