// BY_HAND=1 npx vitest run test/server/services, as root: systemd, Docker and Compose in a Debian guest, and in its fork.
import { expect, it } from 'vitest';
import { enterOwnHost } from '../runtime/own-host.js';
import { debianImage } from '../support/debian-image.js';
import { wholeKernel } from '../support/kernel.js';
import { scratchDir } from '../support/scratch.js';
import { startDaemon } from './daemon.js';

const SET_UP = `
cat > /etc/systemd/system/counter.service <<END
[Service]
ExecStart=/bin/busybox httpd -f -p 7000 -h /srv
END
echo from-unit > /srv/index.html
systemctl start counter docker
mkdir -p /app/bin; cp /bin/busybox /app/bin; tar -C /app -c bin | docker import - box > /dev/null
cat > /app/docker-compose.yml <<END
services:
  back:
    image: box
    command: [busybox, sh, -c, "echo from-back > /index.html; exec busybox httpd -f -h /"]
  front:
    image: box
    ports: ["8000:80"]
    command: [busybox, nc, -ll, -p, "80", -e, busybox, nc, back, "80"]
END
cd /app; COMPOSE_HTTP_TIMEOUT=600 docker-compose up -d`;
const ASK = 'for port in 7000 8000; do until busybox wget -qO- 10.0.2.15:$port; do sleep 1; done; done';

it('runs a systemd unit and two services that talk to each other', { timeout: 1_800_000 }, async () => {
  const [image, kernel] = await Promise.all([debianImage(), wholeKernel()]);
  enterOwnHost();
  await using daemon = await startDaemon(scratchDir(), { SNAPYARD_KERNEL: kernel });
  const sandbox = async (...args: string[]) => (await daemon.cli.ok('sandbox', ...args)).stdout.trim();
  const sh = (id: string, script: string) => sandbox('exec', id, '--', 'sh', '-ec', script);

  const ready = ['--ready-cmd', 'systemctl is-active multi-user.target'];
  await daemon.cli.ok('build', image, '--name', 'services', '--memory', '1G', '--init', '/sbin/init', ...ready);
  const id = await sandbox('create', 'services', '--ttl', '1h');
  await sh(id, SET_UP);
  expect(await sh(id, ASK)).toBe('from-unit\nfrom-back');
  expect(await sh(id, 'docker info --format {{.Driver}}')).toBe('overlay2');

  const child = await sandbox('fork', id, '--ttl', '1h');
  await sandbox('rm', id);
  expect(await sh(child, ASK)).toBe('from-unit\nfrom-back');
  await sandbox('pause', child, '--wait');
  await sandbox('resume', child);
  expect(await sh(child, `${ASK}; systemctl restart counter; docker run --rm box busybox echo new`)).toBe(
    'from-unit\nfrom-back\nnew',
  );
  await sandbox('rm', child);
});
