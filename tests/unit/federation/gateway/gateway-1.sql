BEGIN TRANSACTION;
CREATE TABLE clr_attempts (
	name VARCHAR(64) NOT NULL,
	task VARCHAR(32) NOT NULL,
	peer VARCHAR(255) NOT NULL,
	tenant VARCHAR(128) NOT NULL,
	child VARCHAR(255) NOT NULL,
	project VARCHAR(255) NOT NULL,
	step VARCHAR(16) NOT NULL,
	remote VARCHAR(128),
	size VARCHAR(80) NOT NULL,
	created DOUBLE NOT NULL,
	sent DOUBLE NOT NULL,
	reason TEXT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "clr_attempts" VALUES('clr-36ba9ae1-0e7798c83bb6467bfd03fc4e','e84abcf9a1c60a23460c33288092bc07','university','','lab','the-project','running','the-server','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.7988689054086802006e+09,0.0,'');
CREATE TABLE clr_gateway (
	version INTEGER NOT NULL,
	tag VARCHAR(8) NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "clr_gateway" VALUES(1,'36ba9ae1');
CREATE TABLE clr_tasks (
	handle VARCHAR(32) NOT NULL,
	identity VARCHAR(64) NOT NULL,
	digest VARCHAR(64) NOT NULL,
	peer VARCHAR(255) NOT NULL,
	state VARCHAR(16) NOT NULL,
	released BOOLEAN NOT NULL,
	request TEXT NOT NULL,
	user_data BLOB NOT NULL,
	size VARCHAR(80) NOT NULL,
	created DOUBLE NOT NULL,
	reason TEXT NOT NULL,
	PRIMARY KEY (handle),
	UNIQUE (identity)
);
INSERT INTO "clr_tasks" VALUES('e84abcf9a1c60a23460c33288092bc07','0268965373a744cdab69775645aeb22bfef537bb585915e55efe18cf2125089c','8388232b7f688b8e0b1a1ced1ced38a419319e52a14870a823a093f6e9bff910','university','running',0,'{"key":"a","size":{"vcpus":1,"memory_mb":512,"disk_gb":0},"image":"debian","level":"public"}',X'','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.79886890540327596668e+09,'');
INSERT INTO "clr_tasks" VALUES('f557e101ea8db702db9fe4285bb30bef','986f9cd4ec7342418fbbdc523da9d8a226eef55849b337a3fbe4255906c0a787','c69765cb3dda772fa156095425e7279d23db251da44419434d6f3c6b3e30f01a','university','pending',0,'{"key":"b","size":{"vcpus":1,"memory_mb":512,"disk_gb":0},"image":"debian","level":"public"}',X'68757368','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.79886890540592622755e+09,'');
INSERT INTO "clr_tasks" VALUES('b35a06c5d74bdc620093d9afd311c116','fa1d8d990dbe1eceaaeb17cb54132444368b02929e28f700ddf31aa716187440','c44f38ef4cc0a34c9fe0bc59eb29cec0bba19609229b084fe410ea216c3f1e8c','university','cancelled',1,'{"key":"c","size":{"vcpus":1,"memory_mb":512,"disk_gb":0},"image":"debian","level":"public"}',X'','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.79886890540689849855e+09,'by the peer');
CREATE INDEX clr_tasks_by_peer ON clr_tasks (peer, released, created);
CREATE INDEX ix_clr_tasks_state ON clr_tasks (state);
CREATE INDEX ix_clr_attempts_task ON clr_attempts (task);
CREATE INDEX ix_clr_attempts_step ON clr_attempts (step);
COMMIT;
